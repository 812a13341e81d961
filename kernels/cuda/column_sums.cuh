/* Sums down the columns of a matrix, for the gradients of biases and gains. Groups of rows, fixed
 * by the shape, leave partial sums in the scratch, and a second kernel adds those in order. */
#pragma once

#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

constexpr int MAX_COLUMN_SUMS = 3, COLUMN_THREADS = 256;

/* Where the totals go. The partial sums are [groups, count, width]. */
struct ColumnSums {
    int64_t width;
    int count;
    float *to[MAX_COLUMN_SUMS]; /* one that is NULL is not wanted */
    bool add;

    int64_t most_groups() const {
        return SCRATCH_BYTES / (count * width * int64_t{sizeof(float)});
    }
};

void join_column_sums(Gpu &gpu, const char *name, const ColumnSums &sums, int64_t groups);

template <int V, typename Source>
__global__ void __launch_bounds__(COLUMN_THREADS)
    sum_group(Source source, int64_t rows, int64_t width, float *partials) {
    constexpr int WARPS = COLUMN_THREADS / WARP;
    const int64_t column = (block_index() * WARP + lane_index()) * V, group = blockIdx.y;
    Values<V> sum = {};
    for (int64_t r = group * WARPS + warp_index(); column < width && r < rows;
         r += int64_t{gridDim.y} * WARPS) {
        sum += source(r, r * width + column);
    }
    sum = sum_of_warps(sum, shared_memory<float>());
    if (warp_index() == 0 && column < width) store(partials + group * width + column, sum);
}

/* Sums source(row, offset), which gives V values and is called once for each V of the matrix. */
template <int V, typename Source>
void column_sums_of(Gpu &gpu, const char *name, Source source, int64_t rows, int64_t width,
                    float *to, bool add) {
    const ColumnSums sums = {width, 1, {to}, add};
    const int64_t groups = smaller(smaller<int64_t>(divide_up(rows, 32), 512), sums.most_groups());
    launch(gpu, name, sum_group<V, Source>,
           {divide_up(width, int64_t{WARP} * V), COLUMN_THREADS, sizeof(float[V][COLUMN_THREADS]),
            groups},
           source, rows, width, static_cast<float *>(gpu.scratch));
    join_column_sums(gpu, name, sums, groups);
}

/* Of a matrix of the compute type. It does nothing where `to` is NULL. */
void column_sums(Gpu &gpu, const char *name, const void *matrix, int64_t rows, int64_t width,
                 float *to, bool add);
