/* A task owns one block of C. For each slab of the depth it packs its block of B into L2, then
 * sweeps it with strips of A, each of which stays in L1. Slabs are cut by the depth alone, and so
 * the blocks may follow the thread count without changing a bit of the result. */
#include "kernels/cpu/vector/product.h"

#include "kernels/cpu/vector/tile.h"

#include <assert.h>

enum { SLAB = 256, BLOCK_ROWS = 64 * TILE_ROWS, BLOCK_COLUMNS = 512 };
enum { A_PANEL = 8 * TILE_ROWS }; /* whole strips, and whole vectors */
static_assert(SLAB * (BLOCK_COLUMNS + BLOCK_ROWS) <= CPU_SCRATCH, "both blocks fit the scratch");

typedef struct {
    Product product;
    int64_t block_rows, block_columns, blocks_across;
} Blocking;

/* Copies a block of a matrix into panels of [depth, panel]. Read in place, its rows would all
 * fall into the same few cache sets. */
INLINE void pack(float *panels, int64_t panel, const float *matrix, int64_t stride, Span slab,
                 Span across) {
    const int64_t depth = slab.end - slab.first, width = across.end - across.first, ahead = 4;
    for (int64_t k = 0; k < depth; k++) {
        const float *from = matrix + (slab.first + k) * stride + across.first;
        const float *later = from + (k + ahead < depth ? ahead * stride : 0);
        float *to = panels + k * panel;
        int64_t j = 0;
        for (; j + panel <= width; j += panel, to += panel * depth) {
#pragma GCC unroll 12
            for (int64_t i = 0; i < panel; i += LANES) {
                if (i % 16 == 0) __builtin_prefetch(later + j + i);
                vec_store(to + i, vec_load(from + j + i));
            }
        }
        for (; j < width; j += LANES, to += LANES) vec_store(to, vec_get(from + j, width - j));
    }
}

static void pack_transposed(float *panels, const float *matrix, int64_t stride, Span slab,
                            Span across) {
    const int64_t depth = slab.end - slab.first;
    for (int64_t j = across.first; j < across.end; j += TILE_COLUMNS) ISA(tile_transpose)
    (panels + (j - across.first) * depth, TILE_COLUMNS, matrix + j * stride + slab.first, stride,
     min_i64(TILE_COLUMNS, across.end - j), depth);
}

static void multiply_slab(const Product *p, Span rows, Span columns, Span slab, float *scratch) {
    float *panels = scratch, *a_panels = scratch + (int64_t)SLAB * BLOCK_COLUMNS;
    int64_t depth = slab.end - slab.first;
    bool onto_c = p->accumulate || slab.first > 0;
    if (p->a.transposed) pack(a_panels, A_PANEL, p->a.data, p->rows, slab, rows);
    if (p->b.transposed)
        pack_transposed(panels, p->b.data, p->depth, slab, columns);
    else
        pack(panels, TILE_COLUMNS, p->b.data, p->columns, slab, columns);

    Tile tile = {
        .depth = depth,
        .a_row = p->a.transposed ? 1 : p->depth,
        .a_step = p->a.transposed ? A_PANEL : 1,
        .b_step = TILE_COLUMNS,
        .start_row = onto_c ? p->columns : 0,
        .c_row = p->columns,
    };
    for (int64_t i = rows.first; i < rows.end; i += TILE_ROWS) {
        int64_t within = (i - rows.first) % A_PANEL;
        tile.rows = min_i64(TILE_ROWS, rows.end - i);
        tile.a = p->a.transposed ? a_panels + (i - rows.first - within) * depth + within
                                 : p->a.data + i * p->depth + slab.first;
        for (int64_t j = columns.first; j < columns.end; j += TILE_COLUMNS) {
            tile.columns = min_i64(TILE_COLUMNS, columns.end - j);
            tile.b = panels + (j - columns.first) * depth;
            tile.c = p->c + i * p->columns + j;
            tile.start = onto_c ? tile.c : p->bias ? p->bias + j : NULL;
            ISA(tile_multiply)(&tile);
        }
        if (!p->epilogue || slab.end < p->depth) continue;
        for (int64_t r = i; r < i + tile.rows; r++)
            p->epilogue(p->context, r * p->columns + columns.first, columns.end - columns.first);
    }
}

static void multiply_block(const void *argument, int64_t index, float *scratch) {
    const Blocking *blocking = argument;
    const Product *p = &blocking->product;
    Span rows = span_of(index / blocking->blocks_across, blocking->block_rows, p->rows);
    Span columns = span_of(index % blocking->blocks_across, blocking->block_columns, p->columns);
    int64_t slabs = divide_up(p->depth, SLAB), depth = divide_up(p->depth, slabs);
    for (int64_t s = 0; s * depth < p->depth; s++)
        multiply_slab(p, rows, columns, span_of(s, depth, p->depth), scratch);
}

/* The size, in whole units, that cuts `total` into at most `parts` near-equal pieces. */
static int64_t piece(int64_t total, int64_t parts, int64_t unit) {
    return divide_up(divide_up(total, parts), unit) * unit;
}

void ISA(product_run)(Device *device, const Product *p) {
    int64_t down = divide_up(p->rows, BLOCK_ROWS), across = divide_up(p->columns, BLOCK_COLUMNS);
    /* Large blocks pack least, so cut further only until the threads have near-equal shares. */
    int64_t threads = device->threads;
    while (down * across % threads != 0 && down * across < 4 * threads) {
        int64_t height = p->rows / down, width = p->columns / across;
        if (width > height && width >= (int64_t)2 * TILE_COLUMNS)
            across++;
        else if (height >= (int64_t)4 * TILE_ROWS)
            down++;
        else
            break;
    }
    Blocking blocking = {*p, piece(p->rows, down, TILE_ROWS),
                         piece(p->columns, across, TILE_COLUMNS), 0};
    blocking.blocks_across = divide_up(p->columns, blocking.block_columns);
    cpu_run(device, divide_up(p->rows, blocking.block_rows) * blocking.blocks_across,
            multiply_block, &blocking);
}
