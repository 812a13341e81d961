#include "common/models/placement.h"

#include <stdlib.h>
#include <string.h>

Device *compute_open(Compute c, Error *error) {
    DeviceRequest request = {c.device,    c.threads < 0 ? 0 : (int)c.threads,
                             NULL,        precision_named(c.precision),
                             c.unchecked, c.sharers};
    const char *why = "the precisions are auto, fp32, tf32, bf16 and fp16";
    Device *device = request.precision < PRECISIONS ? device_open(&request, &why) : NULL;
    if (device && (c.any_precision || request.precision == PRECISION_AUTO ||
                   request.precision == device->precision))
        return device;
    if (device) why = *device->warning ? device->warning : "a CPU computes in fp32 only";
    error_set(error, BAD_INPUT, "device %s, precision %s: %s", c.device, c.precision, why);
    device_close(device);
    return NULL;
}

int gpu_number(const char *device) {
    const char *colon = strchr(device, ':');
    return colon ? (int)strtol(colon + 1, NULL, 10) : 0;
}
