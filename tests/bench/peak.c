/* Prints the GFLOP/s of bare multiply-adds on some threads, as the host allows them just now.
 * Compiled once per instruction set. */
#include "common/base/process.h"
#include "kernels/cpu/pool.h"
#include "kernels/cpu/vector/simd.h"

#include <stdio.h>
#include <stdlib.h>

/* Enough independent sums to keep two units busy, and few enough for 16 registers. */
enum { CHAINS = 12, ROUNDS = 1 << 18, TASKS_PER_THREAD = 400 };

static void multiply_add(const void *argument, Chunk chunk) {
    const Vec factor = vec_set(*(const float *)argument);
    Vec sums[CHAINS], total = {0};
    for (int c = 0; c < CHAINS; c++) sums[c] = vec_set((float)(chunk.index + c));
    for (int round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 12
        for (int c = 0; c < CHAINS; c++) sums[c] = vec_fma(sums[c], factor, factor);
    }
    for (int c = 0; c < CHAINS; c++) total += sums[c];
    vec_store(chunk.scratch, total);
}

int main(int argc, char **argv) {
    const int threads = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
    Pool *pool = threads > 0 ? pool_create(threads, 16) : NULL;
    if (!pool) {
        fprintf(stderr, "usage: %s THREADS\n", argv[0]);
        return 2;
    }
    const int64_t tasks = (int64_t)TASKS_PER_THREAD * threads;
    const double start = clock_now();
    pool_run(pool, tasks, 1, multiply_add, &(float){0.5F});
    printf("%.1f\n", 2.0 * LANES * CHAINS * ROUNDS * (double)tasks / (clock_now() - start) / 1e9);
    pool_destroy(pool);
    return 0;
}
