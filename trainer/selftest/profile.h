/* `selftest --profile`: where a step's time goes. */
#pragma once

#include "trainer/selftest/benchmarks.h"

/* Prints each operation's time and rates beside the device's peak rates, and under it the same for
 * each plainer kernel that could replace it. */
bool report_profile(Device *device, const Benchmark *benchmark, Error *error);
