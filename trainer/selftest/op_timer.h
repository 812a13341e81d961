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

typedef struct Stopwatch Stopwatch;

/* Until it stops, the device has no graphs. NULL without memory. */
Stopwatch *stopwatch_start(Device *device);

/* Counts from the first step's decision to the last's, so at least two steps must have run. It
 * frees the stopwatch, also when it fails. */
bool stopwatch_stop(Stopwatch *stopwatch, StepTimes *times, Error *error);
