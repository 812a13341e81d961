#include "kernels/cpu/vector/pack.h"

#include "kernels/cpu/vector/rows.h"

/* A row of a panel has `panel` floats, and room for `step`. */
INLINE void copy_rows(Pack *pack, int64_t panel, int64_t step) {
    const Pack p = *pack;
    for (int64_t k = p.packed; k < p.fetched; k++) {
        const float *from = p.from + k * p.stride;
        float *to = p.to + k * step;
        int64_t j = 0;
        for (; j + step <= p.width; j += panel, to += step * p.rows)
            if (step < LANES)
                memcpy(to, from + j, (size_t)step * sizeof *to);
            else
                EACH (i, step / LANES) vec_store(to + i * LANES, vec_load(from + j + i * LANES));
        for (; j < p.width; j += panel, to += step * p.rows)
            row_copy(to, 1, from + j, min_i64(panel, p.width - j));
    }
    pack->packed = p.fetched;
}

static void transpose_rows(Pack *p) {
    while (p->packed + LANES <= p->fetched || (p->packed < p->rows && p->fetched == p->rows)) {
        const int64_t j = p->packed, within = j % p->panel, count = min_i64(LANES, p->rows - j);
        tile_transpose(p->to + (j - within) * p->width + within, p->panel, p->from + j * p->stride,
                       p->stride, count, p->width);
        p->packed += count;
    }
}

void pack_fetched(Pack *pack) {
    if (pack->transposes)
        transpose_rows(pack);
    else if (pack->panel == TILE_ROWS)
        copy_rows(pack, TILE_ROWS, STRIP_STEP);
    else
        copy_rows(pack, TILE_COLUMNS, TILE_COLUMNS);
}
