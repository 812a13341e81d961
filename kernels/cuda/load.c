#include "kernels/cuda/load.h"

#include "kernels/cuda/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ISO C has no cast from an object pointer to a function pointer. */
static bool find_function(void *library, const char *name, void *function) {
    void *symbol = library ? dlsym(library, name) : NULL;
    memcpy(function, &symbol, sizeof symbol);
    return symbol != NULL;
}

static bool find_in_driver(const char *name, void *function) {
    return find_function(dlopen("libcuda.so.1", RTLD_LAZY), name, function);
}

/* But for the first, these are the driver's own codes. */
enum { NO_DRIVER = -1, READY = 0, NO_GPU = 100 };
enum { COMPUTE_MODE = 20, MPS_ENABLED = 133, EXCLUSIVE_PROCESS = 3 };

/* A driver that fails does so before it reads this variable. */
static bool all_hidden(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && (!*visible || *visible == '-');
}

static int driver_status(int *count) {
    int (*initialise)(unsigned flags), (*count_devices)(int *count);
    *count = 0;
    if (!find_in_driver("cuInit", &initialise) ||
        !find_in_driver("cuDeviceGetCount", &count_devices))
        return NO_DRIVER;
    int status = all_hidden() ? NO_GPU : initialise(0);
    if (status == READY) status = count_devices(count);
    return status == READY && *count == 0 ? NO_GPU : status;
}

bool cuda_present(void) {
    const int status = driver_status(&(int){0});
    return status != NO_DRIVER && status != NO_GPU;
}

int cuda_count(void) {
    int count;
    return driver_status(&count) == READY ? count : 0;
}

static int attribute_of(int ordinal, int attribute) {
    int (*get_device)(int *card, int ordinal),
        (*get_attribute)(int *value, int attribute, int card);
    int card, value;
    const bool known = ordinal < cuda_count() && find_in_driver("cuDeviceGet", &get_device) &&
                       find_in_driver("cuDeviceGetAttribute", &get_attribute) &&
                       get_device(&card, ordinal) == READY &&
                       get_attribute(&value, attribute, card) == READY;
    return known ? value : 0;
}

/* Under MPS, its server is the one process, and takes any number of clients. */
bool cuda_exclusive(int ordinal) {
    return attribute_of(ordinal, COMPUTE_MODE) == EXCLUSIVE_PROCESS &&
           !attribute_of(ordinal, MPS_ENABLED);
}

FilePath beside_program(const char *name) {
    char program[PATH_MAX] = "";
    const char *slash =
        readlink("/proc/self/exe", program, sizeof program - 1) > 0 ? strrchr(program, '/') : NULL;
    FilePath path;
    snprintf(path.text, sizeof path.text, "%.*s/%s", slash ? (int)(slash - program) : 0, program,
             name);
    return path;
}

static char message[512];

/* Whether the driver has a GPU, and this build has the library. */
static bool installed(const char *library, const char **why) {
    const int status = driver_status(&(int){0});
    snprintf(message, sizeof message,
             "the NVIDIA driver fails with error %d; see what nvidia-smi says", status);
    *why = status == NO_DRIVER ? "this machine has no NVIDIA driver (libcuda.so.1)"
           : status == NO_GPU  ? "the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES"
           : status != READY
               ? message
               : "this Millrace was built without CUDA; run make again with nvcc on the PATH";
    return status == READY && access(library, F_OK) == 0;
}

Device *cuda_load(const CudaRequest *request, const char **why) {
    const FilePath beside = beside_program("libmillrace-cuda.so");
    if (!request->library && !installed(beside.text, why)) return NULL;
    CudaOpen *open_gpu;
    if (find_function(dlopen(request->library ? request->library : beside.text, RTLD_NOW),
                      "millrace_cuda_open", &open_gpu))
        return open_gpu(MILLRACE_VERSION, request->ordinal, request->precision, why);
    snprintf(message, sizeof message, "%s", dlerror());
    *why = message;
    return NULL;
}
