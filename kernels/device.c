#include "kernels/device.h"

#include "kernels/check/startup.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/load.h"
#include "kernels/plain.h"
#include "kernels/reference/reference.h"
#include "kernels/warning.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_plain(unsigned *plain, const char **why) {
    *why = "MILLRACE_CUDA_PLAIN takes none, or any of products, norms, loss, attention, wgmma and "
           "graphs, with commas between them";
    return !plain_setting() || plain_parse(plain_setting(), plain);
}

static Device *open_cuda(const DeviceRequest *request, const char *library, int ordinal,
                         const char **why) {
    const CudaRequest cuda = {library, ordinal, request->precision};
    StartupVerdict verdict = {0};
    if (!read_plain(&verdict.plain, why) ||
        (!request->unchecked && !startup_check(&cuda, &verdict, why)))
        return NULL;
    Device *device = cuda_load(&cuda, why);
    if (!device) return NULL;
    device->plain |= verdict.plain & device->fast;
    if (*verdict.warning) warning_add(device->warning, "%s", verdict.warning);
    return device;
}

static Device *open_best(const DeviceRequest *request, const char **why) {
    if (!cuda_present()) return cpu_open(request, why);
    /* A mistyped setting is refused, and is no reason to take the CPU. */
    if (!read_plain(&(unsigned){0}, why)) return NULL;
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
