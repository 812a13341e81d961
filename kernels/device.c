#include "kernels/device.h"

#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

#include <string.h>

static const struct {
    const char *name;
    Device *(*open)(const DeviceRequest *request, const char **why);
} backends[] = {
    {"auto", cpu_open},
    {"cpu", cpu_open},
    {"reference", reference_open},
};

Device *device_open(const DeviceRequest *request, const char **why) {
    for (size_t i = 0; i < sizeof backends / sizeof *backends; i++)
        if (strcmp(backends[i].name, request->name) == 0) return backends[i].open(request, why);
    *why = "this build has no such device";
    return NULL;
}

void device_close(Device *device) {
    if (device) device->ops->close(device);
}
