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

/* The last two are the driver's own codes. */
enum { NO_DRIVER = -1, READY = 0, NO_GPU = 100 };

static int driver_status(void) {
    int (*initialise)(unsigned flags), (*count_devices)(int *count), count = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!find_function(driver, "cuInit", &initialise) ||
        !find_function(driver, "cuDeviceGetCount", &count_devices))
        return NO_DRIVER;
    int status = initialise(0);
    if (status == READY) status = count_devices(&count);
    return status == READY && count == 0 ? NO_GPU : status;
}

bool cuda_present(void) {
    int status = driver_status();
    return status != NO_DRIVER && status != NO_GPU;
}

Device *cuda_load(const char *library, int ordinal, Precision precision, const char **why) {
    static char message[512];
    char program[PATH_MAX] = "", beside[PATH_MAX + 32];
    if (!library) {
        int status = driver_status();
        snprintf(message, sizeof message,
                 "the NVIDIA driver fails with error %d; see what nvidia-smi says", status);
        *why = status == NO_DRIVER ? "this machine has no NVIDIA driver (libcuda.so.1)"
               : status == NO_GPU  ? "the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES"
                                   : message;
        if (status != READY) return NULL;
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
