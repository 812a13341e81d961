/* What the CPU's operations run on: the device's threads, and the buffers that go with them. */
#pragma once

#include "kernels/cpu/pool.h"
#include "kernels/ops.h"

/* In floats. Scratch is each thread's own; partials carry a reduction between its two stages. */
enum { CPU_SCRATCH = 768 * 1024, CPU_PARTIALS = 6 * MAX_WIDTH };

typedef struct {
    Device device;
    Ops ops;
    Pool *pool;
    void *partials;
} Cpu;

/* pool_run, on the device's threads. */
static inline void cpu_run(Device *device, int64_t items, int64_t chunk_size, PoolTask *task,
                           const void *argument) {
    pool_run(((Cpu *)device)->pool, items, chunk_size, task, argument);
}

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* A half-open range. span_of gives the index-th, when `total` items are cut into `size`s. */
typedef struct {
    int64_t first, end;
} Span;

static inline Span span_of(int64_t index, int64_t size, int64_t total) {
    return (Span){.first = index * size, .end = min_i64((index + 1) * size, total)};
}

/* Enough rows of this width to be worth handing to another thread. */
static inline int64_t rows_per_task(int64_t width) {
    return divide_up(4096, width);
}
