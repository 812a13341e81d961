/* Sums over a row of floats, in float64. */
#pragma once

#include "kernels/ops.h"

#include <math.h>

static inline double reference_dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

/* What a row is divided by to give it unit length. */
static inline double reference_length(const float *row, int64_t count) {
    return fmax(sqrt(reference_dot(row, row, count)), UNIT_EPSILON);
}
