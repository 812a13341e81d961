/* Compares any back end with the reference, operation by operation, on awkward shapes. A call
 * borrows the device, frees what it allocates there, and reports any failure in its result. */
#pragma once

#include "kernels/check/cases.h"

typedef struct {
    bool passed;
    bool faulted;          /* the case could not run */
    bool baseline_faulted; /* not even on the side that it is compared with */
    double error;          /* the worst of |found - expected| / (|expected| + the tensor's RMS) */
    double share;          /* that error, as a fraction of its tolerance */
    uint64_t digest;       /* of the device's outputs: equal digests mean equal bits */
    char text[256];        /* the case, and its worst tensor or other fault */
} CheckResult;

/* Runs the index-th case on `device` and on the reference. */
CheckResult check_run(Device *device, int index);

/* The digest that the device gives for that case, without the reference; 0 after a fault. */
uint64_t check_digest(Device *device, int index);

/* Runs any case on two devices. */
CheckResult check_against(Device *device, const Case *c, Device *baseline);

/* Runs a case without the fast kernel of this PLAIN_ bit, and then with it. */
CheckResult check_against_plain(Device *device, const Case *c, unsigned kernel);
