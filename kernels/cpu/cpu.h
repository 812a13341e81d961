/* The CPU back end. The operations are in vector/, which is compiled once per instruction set. */
#pragma once

#include "kernels/cpu/pool.h"
#include "kernels/device.h"

/* In floats. Scratch is each thread's own; partials carry a reduction between its two stages. */
enum { CPU_SCRATCH = 768 * 1024, CPU_PARTIALS = 6 * MAX_WIDTH };

typedef struct {
    Device device;
    Pool *pool;
    void *partials;
} Cpu;

Device *cpu_open(const DeviceRequest *request, const char **why);
void cpu_close(Device *device);

/* The name of the index-th instruction set that this processor runs, best first, or NULL. */
const char *cpu_isa(int index);

/* Runs task(argument, i, scratch) for every i below count, and waits for them all. */
static inline void cpu_run(Device *device, int64_t count, PoolTask *task, const void *argument) {
    pool_run(((Cpu *)device)->pool, count, task, argument);
}

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* The half-open range that a task takes when `total` items are dealt out `size` at a time. */
typedef struct {
    int64_t first, end;
} Span;

static inline Span span_of(int64_t index, int64_t size, int64_t total) {
    return (Span){index * size, min_i64((index + 1) * size, total)};
}

/* Enough rows of this width to be worth handing to another thread. */
static inline int64_t rows_per_task(int64_t width) {
    return divide_up(4096, width);
}
