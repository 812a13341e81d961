/* A thread pool for parallel loops of some tens of microseconds, on cores that other processes of
 * the pipeline also use. Unlike OpenMP's, a loop never waits for a thread that the kernel has not
 * scheduled: whoever is running takes over that thread's chunks. One thread calls it at a time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct Pool Pool;

/* The index-th part of a loop: the items from `first` up to `end`. */
typedef struct {
    int64_t index, first, end;
    float *scratch; /* the running thread's own; its contents are undefined */
} Chunk;

/* Chunks run in any order, on any thread, with subnormal numbers flushed to zero on x86. */
typedef void PoolTask(const void *argument, Chunk chunk);

/* `threads` counts the caller. Each gets `scratch_floats` of its own. NULL on failure. */
Pool *pool_create(int threads, size_t scratch_floats);
void pool_destroy(Pool *pool);

/* Runs the task on `items` in chunks of `chunk_size`, and returns when all are done. */
void pool_run(Pool *pool, int64_t items, int64_t chunk_size, PoolTask *task, const void *argument);
