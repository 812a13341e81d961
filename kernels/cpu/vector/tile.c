#include "kernels/cpu/vector/tile.h"

#include <stdbool.h>

// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is being declared
#define EACH(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)

/* One register block at (i, j). `rows`, `vectors` and `ragged` are constants in every caller, so
 * the loops unroll and the sums never touch memory. */
INLINE void block(const Tile *t, int64_t i, int64_t j, int rows, int vectors, bool ragged) {
    const int64_t left = ragged ? t->columns - j : LANES;
    const int64_t a_row = t->a_row, a_step = t->a_step, b_step = t->b_step, c_row = t->c_row;
    const float *a = t->a + i * a_row, *b = t->b + j;
    float *c = t->c + i * c_row + j;
    Vec sums[TILE_ROWS][TILE_VECTORS];

    EACH (r, rows)
        EACH (v, vectors) {
            sums[r][v] = vec_set(0);
            __builtin_prefetch(c + r * c_row + v * LANES, 1);
        }
#pragma GCC unroll 2
    for (int64_t k = 0; k < t->depth; k++) {
        Vec row[TILE_VECTORS];
        EACH (v, vectors) row[v] = vec_get(b + k * b_step + v * LANES, left);
        EACH (r, rows) {
            Vec factor = vec_set(a[k * a_step + r * a_row]);
            EACH (v, vectors) sums[r][v] = vec_fma(factor, row[v], sums[r][v]);
        }
    }
    if (t->start) {
        const float *start = t->start + i * t->start_row + j;
        EACH (r, rows)
            EACH (v, vectors) sums[r][v] += vec_get(start + r * t->start_row + v * LANES, left);
    }
    EACH (r, rows)
        EACH (v, vectors) vec_put(c + r * c_row + v * LANES, sums[r][v], left);
}

INLINE void column_of_blocks(const Tile *t, int64_t j, int vectors, bool ragged) {
    int64_t i = 0;
    for (; i + TILE_ROWS <= t->rows; i += TILE_ROWS) block(t, i, j, TILE_ROWS, vectors, ragged);
    if ((t->rows - i) & 4) {
        block(t, i, j, 4, vectors, ragged);
        i += 4;
    }
    if ((t->rows - i) & 2) {
        block(t, i, j, 2, vectors, ragged);
        i += 2;
    }
    if (i < t->rows) block(t, i, j, 1, vectors, ragged);
}

void ISA(tile_multiply)(const Tile *tile) {
    int64_t j = 0;
    for (; j + TILE_COLUMNS <= tile->columns; j += TILE_COLUMNS)
        column_of_blocks(tile, j, TILE_VECTORS, false);
    if (TILE_VECTORS > 2 && (tile->columns - j) / LANES >= 2) {
        column_of_blocks(tile, j, 2, false);
        j += (int64_t)2 * LANES;
    }
    if (j + LANES <= tile->columns) {
        column_of_blocks(tile, j, 1, false);
        j += LANES;
    }
    if (j < tile->columns) column_of_blocks(tile, j, 1, true);
}

INLINE void transpose_square(float *to, int64_t to_row, const float *from, int64_t from_row,
                             int64_t rows, int64_t columns) {
    Vec square[LANES];
    EACH (r, LANES) square[r] = r < rows ? vec_get(from + r * from_row, columns) : vec_set(0);
    vec_transpose(square);
    EACH (c, LANES)
        if (c < columns) vec_store(to + c * to_row, square[c]);
}

void ISA(tile_transpose)(float *to, int64_t to_row, const float *from, int64_t from_row,
                         int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i += LANES)
        for (int64_t j = 0; j < columns; j += LANES) {
            float *target = to + j * to_row + i;
            const float *source = from + i * from_row + j;
            if (i + LANES <= rows && j + LANES <= columns)
                transpose_square(target, to_row, source, from_row, LANES, LANES);
            else
                transpose_square(target, to_row, source, from_row, rows - i, columns - j);
        }
}
