#include "kernels/cpu/vector/pack.h"

INLINE void copy_rows(Pack *pack, int64_t panel) {
    const Pack p = *pack;
    for (int64_t k = p.packed; k < p.fetched; k++) {
        const float *from = p.from + k * p.stride;
        const float *later = from + (k + 4 < p.fetched ? 4 * p.stride : 0);
        float *to = p.to + k * panel;
        for (int64_t j = 0; j < p.width; j += 16) __builtin_prefetch(later + j);
        int64_t j = 0;
        for (; j + panel <= p.width; j += panel, to += panel * p.rows)
            if (panel < LANES || panel % LANES != 0)
                memcpy(to, from + j, (size_t)panel * sizeof *to);
            else
#pragma GCC unroll 4
                for (int64_t i = 0; i < panel; i += LANES)
                    vec_store(to + i, vec_load(from + j + i));
        for (; j < p.width; j += LANES, to += LANES)
            vec_put(to, vec_get(from + j, p.width - j), p.width - j);
    }
    pack->packed = p.fetched;
}

static void transpose_rows(Pack *p) {
    while (p->packed + LANES <= p->fetched || (p->packed < p->rows && p->fetched == p->rows)) {
        const int64_t j = p->packed, within = j % p->panel, count = min_i64(LANES, p->rows - j);
        ISA(tile_transpose)
        (p->to + (j - within) * p->width + within, p->panel, p->from + j * p->stride, p->stride,
         count, p->width);
        p->packed += count;
    }
}

void ISA(pack_fetched)(Pack *pack) {
    if (pack->transposes)
        transpose_rows(pack);
    else if (pack->panel == TILE_ROWS)
        copy_rows(pack, TILE_ROWS);
    else
        copy_rows(pack, TILE_COLUMNS);
}
