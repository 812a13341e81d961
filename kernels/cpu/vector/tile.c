#include "kernels/cpu/vector/tile.h"

#include <stdbool.h>

enum { TO_L2 = 2 };

INLINE void add_products(Vec sums[TILE_ROWS][TILE_VECTORS], const float *a, int64_t a_row,
                         const float *b, int rows, int vectors, int64_t left) {
    Vec row[TILE_VECTORS];
    EACH (v, vectors) row[v] = vec_get(b + v * LANES, left);
    EACH (r, rows) {
        Vec factor = vec_set(a[r * a_row]);
        EACH (v, vectors) sums[r][v] = vec_fma(factor, row[v], sums[r][v]);
    }
}

/* One register block at (i, j). `rows`, `vectors` and `ragged` are constants in every caller, so
 * the loops unroll and the sums never touch memory. */
INLINE void block(const Tile *t, int64_t i, int64_t j, int rows, int vectors, bool ragged) {
    const int64_t left = ragged ? t->columns - j : LANES;
    const int64_t a_row = t->a_row, a_step = t->a_step, b_step = t->b_step, c_row = t->c_row;
    const float *a = t->a + i * a_row, *b = t->b + j;
    float *c = t->c + i * c_row + j;
    Vec sums[TILE_ROWS][TILE_VECTORS];

    EACH (r, rows)
        EACH (v, vectors) sums[r][v] = vec_set(0);
    int64_t k = 0;
    if (i == 0 && j == 0 && t->ahead_count > 0 && t->depth >= 8) {
        /* A run for every eight steps, by a place in the list that has 16 bits of fraction. */
        const uint32_t pace = (uint32_t)(t->ahead_count << 16) / (uint32_t)(t->depth / 8);
        for (uint32_t place = 0; k + 8 <= t->depth; k += 8, place += pace) {
            const float *run = t->ahead[place >> 16];
            EACH (step, 8) {
                if (step % 2 == 0) __builtin_prefetch(run + 8 * step, 0, TO_L2);
                add_products(sums, a, a_row, b, rows, vectors, left);
                a += a_step;
                b += b_step;
                /* Or the compiler works out all 48 addresses first, and spills them. */
                __asm__("" : "+r"(a), "+r"(b));
            }
        }
    }
#pragma GCC unroll 2
    for (; k < t->depth; k++, a += a_step, b += b_step)
        add_products(sums, a, a_row, b, rows, vectors, left);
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
    const int64_t whole = (tile->columns - j) / LANES;
    if (TILE_VECTORS > 3 && whole == 3) column_of_blocks(tile, j, 3, false);
    if (TILE_VECTORS > 2 && whole == 2) column_of_blocks(tile, j, 2, false);
    if (whole == 1) column_of_blocks(tile, j, 1, false);
    j += whole * LANES;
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
