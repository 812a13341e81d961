/* What a device has to tell the user. */
#pragma once

#include "kernels/ops.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Adds to the device's warning, as far as there is room. */
__attribute__((format(printf, 2, 3))) static inline void device_warn(Device *device,
                                                                     const char *format, ...) {
    size_t used = strlen(device->warning);
    if (used > 0) snprintf(device->warning + used, sizeof device->warning - used, "; ");
    used = strlen(device->warning);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(device->warning + used, sizeof device->warning - used, format, arguments);
    va_end(arguments);
}
