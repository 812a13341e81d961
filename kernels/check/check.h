/* Compares any back end with the reference, operation by operation, on awkward shapes. */
#pragma once

#include "kernels/ops.h"

typedef struct {
    bool passed;
    double error;    /* the worst of |found - expected| / (|expected| + the tensor's RMS) */
    double share;    /* of its tolerance */
    uint64_t digest; /* of the device's outputs: equal digests mean equal bits */
    char text[256];  /* the case, and its worst tensor or other fault */
} CheckResult;

int check_count(void);

/* Runs the index-th case on `device` and on the reference. */
CheckResult check_run(Device *device, int index);

/* Quickly compares the device's fast kernels with its own plain ones, and falls back to those, with
 * a warning, where they differ. Fails, with a static message, only if the device does. */
bool check_at_start(Device *device, const char **why);
