#include "kernels/cuda/load.h"

#include "kernels/cuda/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* ISO C has no cast from an object pointer to a function pointer. */
static bool find_function(void *library, const char *name, void *function) {
    void *symbol = library ? dlsym(library, name) : NULL;
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

bool cuda_present(void) {
    int (*initialise)(unsigned flags), (*count_devices)(int *count), count = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return find_function(driver, "cuInit", &initialise) &&
           find_function(driver, "cuDeviceGetCount", &count_devices) && initialise(0) == 0 &&
           count_devices(&count) == 0 && count > 0;
}

Device *cuda_load(const char *library, int ordinal, Precision precision, const char **why) {
    static char message[512];
    char program[PATH_MAX] = "", beside[PATH_MAX + 32];
    if (!library) {
        *why = "no GPU was found; see what nvidia-smi says";
        if (!cuda_present()) return NULL;
        const char *slash = readlink("/proc/self/exe", program, sizeof program - 1) > 0
                                ? strrchr(program, '/')
                                : NULL;
        snprintf(beside, sizeof beside, "%.*s/libmillrace-cuda.so",
                 slash ? (int)(slash - program) : 0, program);
        *why = "this Millrace was built without CUDA; run make again with nvcc on the PATH";
        if (access(beside, F_OK) != 0) return NULL;
        library = beside;
    }
    CudaOpen *open_gpu;
    if (find_function(dlopen(library, RTLD_NOW), "millrace_cuda_open", &open_gpu))
        return open_gpu(MILLRACE_VERSION, ordinal, precision, why);
    snprintf(message, sizeof message, "%s", dlerror());
    *why = message;
    return NULL;
}
