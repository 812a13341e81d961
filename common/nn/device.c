#include "common/nn/device.h"

Device *compute_open(Compute c, Error *error) {
    DeviceRequest request = {c.device,    c.threads < 0 ? 0 : (int)c.threads,
                             NULL,        precision_named(c.precision),
                             c.unchecked, c.sharers};
    const char *why = "the precisions are auto, fp32, tf32, bf16 and fp16";
    Device *device = request.precision < PRECISIONS ? device_open(&request, &why) : NULL;
    if (device && device->discrete) device->cpu_setting = c.cpu_setting;
    if (device && (c.any_precision || request.precision == PRECISION_AUTO ||
                   request.precision == device->precision))
        return device;
    if (device) why = "a CPU computes in fp32 only";
    if (!device && request.precision < PRECISIONS && device_gpu(c.device) >= 0)
        error_set(error, BAD_INPUT, "device %s: the GPU cannot be used: %s; %s does without it",
                  c.device, why, c.cpu_setting);
    else
        error_set(error, BAD_INPUT, "device %s, precision %s: %s", c.device, c.precision, why);
    device_close(device);
    return NULL;
}
