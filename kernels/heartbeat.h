/* How the supervisor tells long work from an endless loop: a main thread that makes progress sleeps
 * for 10 microseconds twice a second, and the supervisor reads its count of context switches. */
#pragma once

#include <stdint.h>
#include <time.h>

/* Call it after each piece of real work. Its state is per thread. */
static inline void heartbeat(void) {
    static _Thread_local int64_t last;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    const int64_t half_seconds = 2 * (int64_t)now.tv_sec + now.tv_nsec / 500000000;
    if (half_seconds != last) nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL);
    last = half_seconds;
}
