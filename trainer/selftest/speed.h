/* Timing a benchmark. */
#pragma once

#include "trainer/selftest/synthetic_run.h"

/* Shrinks the batch to suit the device's speed and memory, and says so. Fails if none fits. */
bool plan_timing(Device *device, const Benchmark *w, SyntheticRun *r, Error *error);

/* Prints its tokens/s, its memory and, for a GPT on a known card, MFU; or that it does not fit.
 * Fails unless the loss falls. */
bool report_speed(Device *device, const Benchmark *benchmark, Error *error);

/* The same for a benchmark that must fit, and whose loss need only be finite. The last line is
 * for programs: `timed`, then words of KEY=VALUE, of which the last is the device's whole name. */
bool report_timing(Device *device, const Benchmark *benchmark, Error *error);
