#include "kernels/device.h"

#include "kernels/check/check.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/load.h"
#include "kernels/reference/reference.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Device *open_cuda(const DeviceRequest *request, const char *library, int ordinal,
                         const char **why) {
    Device *device = cuda_load(library, ordinal, request->precision, why);
    if (!device) return NULL;
    const char *plain = getenv("MILLRACE_CUDA_PLAIN");
    if (plain && strstr(plain, "attention")) device->plain |= PLAIN_ATTENTION;
    if (plain && strstr(plain, "products")) device->plain |= PLAIN_PRODUCTS;
    if (request->unchecked || check_at_start(device, why)) return device;
    device_close(device);
    return NULL;
}

static Device *open_best(const DeviceRequest *request, const char **why) {
    if (!cuda_present()) return cpu_open(request, why);
    const char *trouble = "";
    Device *device = open_cuda(request, NULL, 0, &trouble);
    if (device) return device;
    device = cpu_open(request, why);
    if (device)
        snprintf(device->warning, sizeof device->warning,
                 "the CPU is used, since the GPU cannot be: %s", trouble);
    return device;
}

Device *device_open(const DeviceRequest *request, const char **why) {
    const char *name = request->name;
    if (strcmp(name, "auto") == 0) return open_best(request, why);
    if (strcmp(name, "cpu") == 0) return cpu_open(request, why);
    if (strcmp(name, "reference") == 0) return reference_open(request, why);

    bool numbered = strncmp(name, "cuda:", 5) == 0 && name[5] && strlen(name) < 9 &&
                    !name[5 + strspn(name + 5, "0123456789")];
    /* Only a GPU that is asked for by name may come from another library, such as the emulator. */
    if (numbered || strcmp(name, "cuda") == 0)
        return open_cuda(request, getenv("MILLRACE_CUDA_LIBRARY"),
                         numbered ? (int)strtol(name + 5, NULL, 10) : 0, why);
    *why = "the devices are auto, cpu, cuda and cuda:N";
    return NULL;
}

void device_close(Device *device) {
    if (device) device->ops->close(device);
}
