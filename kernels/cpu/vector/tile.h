/* The innermost matmul, on one thread, for operands that are already in cache. */
#pragma once

#include "kernels/cpu/vector/simd.h"

#include <stdbool.h>

/* The block of C that stays in registers: 24 of AVX-512's 32, or 12 of the others' 16. */
enum { TILE_ROWS = 6, TILE_VECTORS = LANES == 16 ? 4 : 2, TILE_COLUMNS = TILE_VECTORS * LANES };

/* A packed strip of A has this many floats for each step, so that one move copies them. */
enum { STRIP_STEP = 8 };

/* Memory is prefetched in runs of this many floats. */
enum { FETCH_RUN = 64 };

/* C = start + A B. Each element is one chain of multiply-adds in the order of k, so its bits do
 * not depend on how the rows and columns of a larger matmul were divided. */
typedef struct {
    int64_t rows, columns, depth;
    const float *a; /* element (i, k) is a[i * a_row + k * a_step] */
    int64_t a_row, a_step;
    const float *b; /* element (k, j) is b[k * b_step + j] */
    int64_t b_step;
    bool packed; /* B goes on in another panel of [depth, TILE_COLUMNS] after so many columns */
    const float *start; /* NULL for zero; C itself to accumulate; with start_row 0, a bias */
    int64_t start_row;
    float *c;
    int64_t c_row;
    /* Runs that later work will need. They are prefetched evenly, during the arithmetic. */
    const float *const *prefetch;
    int64_t prefetch_count;
} Tile;

#define tile_multiply ISA(tile_multiply)
void tile_multiply(const Tile *tile);

/* to[j * to_row + i] = from[i * from_row + j]. Each row of `to` is padded with zeros to a whole
 * number of vectors. */
#define tile_transpose ISA(tile_transpose)
void tile_transpose(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows,
                    int64_t columns);
