/* Small loops over one row of floats. */
#pragma once

#include "kernels/cpu/vector/simd.h"

#include <stdbool.h>

/* to += factor x from */
INLINE void row_add(float *to, float factor, const float *from, int64_t count) {
    for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES)
        vec_put(to + i, vec_fma(vec_set(factor), vec_get(from + i, left), vec_get(to + i, left)),
                left);
}

/* to = factor x from */
INLINE void row_copy(float *to, float factor, const float *from, int64_t count) {
    for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES)
        vec_put(to + i, vec_get(from + i, left) * factor, left);
}

/* to = from, or to += from */
INLINE void row_put(float *to, const float *from, int64_t count, bool add) {
    if (add)
        row_add(to, 1, from, count);
    else
        row_copy(to, 1, from, count);
}

INLINE void row_scale(float *row, float factor, int64_t count) {
    row_copy(row, factor, row, count);
}

INLINE float row_dot(const float *a, const float *b, int64_t count) {
    Vec sum = {0};
    for (int64_t i = 0, left = count; left > 0; i += LANES, left -= LANES)
        sum = vec_fma(vec_get(a + i, left), vec_get(b + i, left), sum);
    return vec_sum(sum);
}
