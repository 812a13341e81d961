#include "kernels/cpu/vector/tile.h"

enum { TO_L2 = 2 };

/* The strides of a Tile. Where they are constants they cost no instructions, which counts when
 * another thread shares the core. */
typedef struct {
    int64_t a_row, a_step, b_step;
} Strides;

/* A place in the tile's list of runs, and how far it moves in eight steps; in fixed point. */
typedef struct {
    uint32_t place, pace;
} PrefetchCursor;
enum { FRACTION = 16 };

/* Left to itself in an unrolled loop, GCC moves the sums from register to register, and works out
 * more addresses than it can hold. These two macros prevent that. */
#if LANES >= 8
#define ACCUMULATE(sum, a, b)                                                                      \
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define ACCUMULATE(sum, a, b) ((sum) = vec_fma(a, b, sum))
#endif
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

INLINE void add_outer_product(Vec sums[TILE_ROWS][TILE_VECTORS], const float *const *a, int64_t at,
                              const float *b, int rows, int vectors, int64_t left) {
    Vec row[TILE_VECTORS];
    EACH (v, vectors) row[v] = vec_get(b + v * LANES, left);
    EACH (r, rows) {
        Vec factor = vec_set(a[r][at]);
        EACH (v, vectors) ACCUMULATE(sums[r][v], factor, row[v]);
    }
}

INLINE const float *b_at(const Tile *t, int64_t j) {
    return t->packed ? t->b + j / TILE_COLUMNS * TILE_COLUMNS * t->depth + j % TILE_COLUMNS
                     : t->b + j;
}

/* One register block at (i, j). `rows`, `vectors` and `ragged` are constants in every caller, so
 * the loops unroll and the sums never touch memory. */
INLINE void block(const Tile *t, Strides s, PrefetchCursor *f, int64_t i, int64_t j, int rows,
                  int vectors, bool ragged) {
    const int64_t left = ragged ? t->columns - j : LANES, c_row = t->c_row;
    const float *a[TILE_ROWS], *b = b_at(t, j);
    Vec sums[TILE_ROWS][TILE_VECTORS];

    EACH (r, rows) {
        a[r] = t->a + (i + r) * s.a_row;
        EACH (v, vectors) sums[r][v] = vec_set(0);
    }
    int64_t k = t->depth;
    for (; f && k >= 8; k -= 8, b += 8 * s.b_step, f->place += f->pace) {
        const float *run = f->pace > 0 ? t->prefetch[f->place >> FRACTION] : b;
        EACH (r, rows)
            if (s.a_step == 1) OPAQUE(a[r]);
        OPAQUE(b);
        EACH (step, 8) {
            if (step % 2 == 0) __builtin_prefetch(run + step * FETCH_RUN / 8, 0, TO_L2);
            add_outer_product(sums, a, step * s.a_step, b + step * s.b_step, rows, vectors, left);
        }
        EACH (r, rows) a[r] += 8 * s.a_step;
    }
#pragma GCC unroll 2
    for (int64_t at = 0; k > 0; k--, at += s.a_step, b += s.b_step)
        add_outer_product(sums, a, at, b, rows, vectors, left);
    if (t->start) {
        const float *start = t->start + i * t->start_row + j;
        EACH (r, rows)
            EACH (v, vectors) sums[r][v] += vec_get(start + r * t->start_row + v * LANES, left);
    }
    float *c = t->c + i * c_row + j;
    EACH (r, rows)
        EACH (v, vectors) vec_put(c + r * c_row + v * LANES, sums[r][v], left);
}

INLINE void whole_blocks(const Tile *t, Strides s, int64_t rows, int64_t columns) {
    PrefetchCursor f = {0};
    if (t->prefetch_count > 0 && t->depth >= 8)
        f.pace = (uint32_t)(t->prefetch_count << FRACTION) /
                 (uint32_t)(rows / TILE_ROWS * (columns / TILE_COLUMNS) * (t->depth / 8));
    for (int64_t j = 0; j < columns; j += TILE_COLUMNS)
        for (int64_t i = 0; i < rows; i += TILE_ROWS)
            block(t, s, &f, i, j, TILE_ROWS, TILE_VECTORS, false);
}

/* Returns how many rows it has done, in the columns that whole blocks cover. */
static int64_t multiply_usual_strides(const Tile *t) {
    const int64_t rows = t->rows / TILE_ROWS * TILE_ROWS,
                  columns = t->columns / TILE_COLUMNS * TILE_COLUMNS;
    if (rows == 0 || columns == 0 || t->b_step != TILE_COLUMNS) return 0;
    if (t->a_step == 1)
        whole_blocks(t, (Strides){.a_row = t->a_row, .a_step = 1, .b_step = TILE_COLUMNS}, rows,
                     columns);
    else if (t->a_row == 1 && t->a_step == STRIP_STEP)
        whole_blocks(t, (Strides){.a_row = 1, .a_step = STRIP_STEP, .b_step = TILE_COLUMNS}, rows,
                     columns);
    else if (t->a_row == 1 && t->a_step == TILE_COLUMNS)
        whole_blocks(t, (Strides){.a_row = 1, .a_step = TILE_COLUMNS, .b_step = TILE_COLUMNS}, rows,
                     columns);
    else
        return 0;
    return rows;
}

INLINE void column_of_blocks(const Tile *t, int64_t i, int64_t j, int vectors, bool ragged) {
    const Strides s = {.a_row = t->a_row, .a_step = t->a_step, .b_step = t->b_step};
    for (; i + TILE_ROWS <= t->rows; i += TILE_ROWS)
        block(t, s, NULL, i, j, TILE_ROWS, vectors, ragged);
    if ((t->rows - i) & 4) {
        block(t, s, NULL, i, j, 4, vectors, ragged);
        i += 4;
    }
    if ((t->rows - i) & 2) {
        block(t, s, NULL, i, j, 2, vectors, ragged);
        i += 2;
    }
    if (i < t->rows) block(t, s, NULL, i, j, 1, vectors, ragged);
}

static void multiply_any(const Tile *t, int64_t done) {
    int64_t j = 0;
    for (; j + TILE_COLUMNS <= t->columns; j += TILE_COLUMNS)
        column_of_blocks(t, done, j, TILE_VECTORS, false);
    const int64_t whole = (t->columns - j) / LANES;
    if (TILE_VECTORS > 3 && whole == 3) column_of_blocks(t, 0, j, 3, false);
    if (TILE_VECTORS > 2 && whole == 2) column_of_blocks(t, 0, j, 2, false);
    if (whole == 1) column_of_blocks(t, 0, j, 1, false);
    j += whole * LANES;
    if (j < t->columns) column_of_blocks(t, 0, j, 1, true);
}

void tile_multiply(const Tile *tile) {
    const int64_t done = multiply_usual_strides(tile);
    if (done < tile->rows || tile->columns % TILE_COLUMNS != 0) multiply_any(tile, done);
}

INLINE void transpose_square(float *to, int64_t to_row, const float *from, int64_t from_row,
                             int64_t rows, int64_t columns) {
    Vec square[LANES];
    EACH (r, LANES) square[r] = r < rows ? vec_get(from + r * from_row, columns) : vec_set(0);
    vec_transpose(square);
    EACH (c, LANES)
        if (c < columns) vec_store(to + c * to_row, square[c]);
}

void tile_transpose(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows,
                    int64_t columns) {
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
