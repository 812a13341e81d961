/* One thread's share of a matmul: a rectangle of C. */
#pragma once

#include "kernels/cpu/vector/matmul.h"

/* The most depth, and the most columns, of B that are packed at a time. */
enum { SLAB = 256, BLOCK_COLUMNS = 384 };

/* From one stored row to the next. */
static inline int64_t a_stride(const Matmul *p) {
    return (p->a.transposed ? p->rows : p->depth) + p->a.gap;
}

static inline int64_t b_stride(const Matmul *p) {
    return (p->b.transposed ? p->depth : p->columns) + p->b.gap;
}

static inline int64_t c_stride(const Matmul *p) {
    return p->columns + p->c_gap;
}

/* The size, in whole units, that cuts `total` into at most `parts` near-equal pieces. */
static inline int64_t part_size(int64_t total, int64_t parts, int64_t unit) {
    return divide_up(divide_up(total, parts), unit) * unit;
}

/* Its bits do not depend on where C was cut. Of a symmetric C, it leaves out most of what lies
 * below the diagonal. `scratch` is the thread's own. */
#define rectangle_multiply ISA(rectangle_multiply)
void rectangle_multiply(const Matmul *p, Span rows, Span columns, float *scratch);
