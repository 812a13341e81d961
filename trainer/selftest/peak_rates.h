/* The most that a device is seen to do, for operations to be set beside. */
#pragma once

#include "common/base/error.h"
#include "kernels/ops.h"

typedef struct {
    double flops; /* a second, in a large square matmul */
    double bytes; /* a second, read and written, in a large copy */
} Ceilings;

/* `small` takes sizes that suit the emulator, and that are no ceilings on hardware. */
bool measure_ceilings(Device *device, bool small, Ceilings *ceilings, Error *error);
