/* Opening the device that a model is to be placed on, by the names that users give. */
#pragma once

#include "common/base/error.h"
#include "kernels/cuda/load.h"
#include "kernels/device.h"

/* Fails where the device lacks the precision, unless `any_precision`. `threads` < 0 is auto. */
typedef struct {
    const char *device, *precision;
    int64_t threads;
    bool any_precision, unchecked;
    int processes;           /* the processes among which auto divides the cores; 0 is one */
    const char *cpu_setting; /* how the user would choose the CPU, such as run.device=cpu */
} DeviceOptions;

/* Close it with device_close. Its `warning` is the caller's to show. */
Device *device_from_options(DeviceOptions compute, Error *error);
