/* A process's clocks, signals and memory. Any thread may use them, except stop_install. */
#pragma once

#include "common/base/error.h"
#include "kernels/heartbeat.h"

/* Seconds: since 1970, and on a clock that stands still while the machine sleeps. */
double clock_wall(void);
double clock_now(void);

/* A clock that also leaves out the time for which this process is suspended. It starts as {0}, and
 * must be read at least twice a second. */
typedef struct {
    double seconds, read_at;
} AwakeClock;

double awake_clock_read(AwakeClock *clock);

/* A signal may cut it short. */
void clock_sleep(double duration);

/* The longest that a main thread sleeps, in seconds, or the supervisor treats it as hung. */
#define HEARTBEAT 1.0

typedef struct {
    char text[65];
} HostName;

HostName host_name(void);

/* Not negative, and equal for processes that see the same pids: one boot's one PID namespace. */
int64_t pid_namespace_id(void);

/* From the time and the pid, to tell runs and attempts apart. It is no secret. */
uint64_t unique_id(void);

/* A flag that poll can wait for: the descriptor is readable from signal until clear. The caller
 * closes it; -1 means failure. */
int event_create(void);
void event_signal(int event);
void event_clear(int event);

/* Blocks or unblocks it, also for threads and programs that start from this thread. */
void signal_hold(int number, bool held);

/* From now on, SIGTERM, SIGHUP or the supervisor's death asks this process to stop. */
bool stop_install(Error *error);
bool stop_requested(void);
/* The event that is signalled for it; -1 before stop_install. */
int stop_event(void);

/* Fails with STOPPED once a stop has been requested. */
bool stop_check(Error *error);

/* Bytes that can be allocated without swapping, within the cgroup limits and the ulimit. */
uint64_t memory_available(void);
/* The same, were nothing else using any. */
uint64_t memory_total(void);

/* The physical cores that it may use, within its cpuset and its CPU quota. */
int processor_cores(void);

/* This process's resident set, in bytes. */
int64_t memory_resident(void);
