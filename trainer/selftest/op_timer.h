/* Times each operation of a device's training steps, by standing in for its table. */
#pragma once

#include "common/base/error.h"
#include "kernels/ops.h"

/* All the calls of one operation at one shape, in a mean step. */
typedef struct {
    char name[48];
    unsigned kernels; /* the PLAIN_ bits that change how it runs */
    double calls, seconds;
    double flops, bytes; /* the least that the work takes */
} OperationTime;

typedef struct {
    OperationTime operations[64];
    int count;
} StepTimes;

typedef struct OpTimer OpTimer;

/* Until it stops, the device has no graphs. NULL without memory. */
OpTimer *op_timer_start(Device *device);

/* Counts from the first step's decision to the last's, so at least two steps must have run. It
 * frees the timer, also when it fails. */
bool op_timer_stop(OpTimer *timer, StepTimes *times, Error *error);
