/* Copies a block of a matrix into panels of [depth, panel], a few rows at a time, so that each row
 * can be fetched from memory well before it is copied. Read in place, the rows of a block would
 * all fall into the same few cache sets. */
#pragma once

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector/tile.h"

#include <stdbool.h>

/* The most runs that are prefetched during one strip of a matmul. */
enum { MAX_PREFETCH_RUNS = 256 };

typedef struct {
    int64_t count;
    const float *runs[MAX_PREFETCH_RUNS];
} PrefetchList;

/* What does not fit is left to the processor to fetch. */
INLINE void prefetch_add(PrefetchList *prefetch, const float *from, int64_t stride, int64_t rows,
                         int64_t width) {
    int64_t count = prefetch->count;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < width && count < MAX_PREFETCH_RUNS; c += FETCH_RUN)
            prefetch->runs[count++] = from + r * stride + c;
    prefetch->count = count;
}

typedef struct {
    const float *from;
    int64_t stride, rows, width; /* of the block, as it lies in the matrix */
    bool transposes;             /* the depth runs along its rows, not down them */
    int64_t panel;               /* TILE_COLUMNS for B, or TILE_ROWS for A */
    float *to;
    int64_t fetched, packed; /* rows */
} Pack;

/* Adds up to `rows` more rows to the list. */
INLINE void pack_fetch(Pack *pack, PrefetchList *prefetch, int64_t rows) {
    rows = min_i64(rows, pack->rows - pack->fetched);
    if (rows > 0)
        prefetch_add(prefetch, pack->from + pack->fetched * pack->stride, pack->stride, rows,
                     pack->width);
    pack->fetched += rows;
}

/* Copies the rows that have been prefetched. */
#define pack_fetched ISA(pack_fetched)
void pack_fetched(Pack *pack);

INLINE void pack_finish(Pack *pack) {
    pack->fetched = pack->rows;
    pack_fetched(pack);
}
