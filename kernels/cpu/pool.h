/* A thread pool for parallel loops of some tens of microseconds, on cores that other processes of
 * the pipeline also use. Unlike an OpenMP team, a loop never waits for a thread that the kernel
 * has not scheduled: whoever is running takes over that thread's share. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct Pool Pool;

/* Tasks run in any order, on any thread, with subnormal numbers flushed to zero on x86. */
typedef void PoolTask(const void *argument, int64_t index, float *scratch);

/* `threads` counts the caller. Each gets `scratch_floats` of its own. NULL on failure. */
Pool *pool_create(int threads, size_t scratch_floats);
void pool_destroy(Pool *pool);

void pool_run(Pool *pool, int64_t count, PoolTask *task, const void *argument);
