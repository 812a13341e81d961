/* Sums down the columns of a matrix, for the gradients of biases and gains. Groups of rows, fixed
 * by the shape, leave partial sums, and a second kernel adds those in order: no atomics. */
#pragma once

#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

struct ColumnSums {
    int64_t rows, width;
    const void *d_out;
    float *d_bias; /* += d_out; or NULL */
    /* For a LayerNorm, and otherwise NULL. */
    float *d_gain; /* += d_out x the normalised `sum` */
    const void *sum;
    const float *statistics;
};

void column_sums(Gpu &gpu, const ColumnSums &op);
