/* The most that a device is seen to do, for operations to be set beside. */
#pragma once

#include "common/base/error.h"
#include "kernels/ops.h"

typedef struct {
    double flops; /* a second, in a large square matmul */
    double bytes; /* a second, read and written, in a large copy */
} PeakRates;

/* `small` takes sizes that suit the emulator, and that are no peak rates on hardware. */
bool measure_peak_rates(Device *device, bool small, PeakRates *peaks, Error *error);
