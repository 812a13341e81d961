/* A process's clocks, signals and memory. */
#pragma once

#include "common/base/error.h"
#include "kernels/heartbeat.h"

#include <stdint.h>

/* Seconds: since 1970, and on a clock that stands still while the machine sleeps. */
double clock_wall(void);
double clock_now(void);

/* A signal may cut it short. */
void clock_sleep(double duration);

/* Seconds for which a main thread may sleep. The supervisor takes one that never wakes for hung. */
#define PULSE 1.0

/* A flag that a poll can wait for: its descriptor is readable from ring until hush. */
int bell_create(void);
void bell_ring(int bell);
void bell_hush(int bell);

/* Blocks or unblocks it, also for threads and programs that start from this thread. */
void signal_hold(int number, bool held);

/* From now on, SIGTERM, SIGHUP or the supervisor's death asks this process to stop. */
bool stop_install(Error *error);
bool stop_requested(void);
/* The bell that rings for it; -1 before stop_install. */
int stop_bell(void);

/* Fails with STOPPED once a stop has been requested. */
bool stop_check(Error *error);

/* What could be allocated without swapping, within the control groups and the ulimit. */
uint64_t memory_available(void);

/* What this process holds now. */
int64_t memory_resident(void);
