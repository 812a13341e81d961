#include "kernels/cuda/column_sums.cuh"

namespace {

/* Few blocks have all the groups to read, so each has many warps. */
constexpr int MAX_JOIN_WARPS = 32;

__global__ void __launch_bounds__(MAX_JOIN_WARPS *WARP)
    join_groups(ColumnSums sums, const float *partials, int64_t groups) {
    const int64_t column = block_index() * WARP + lane_index(), which = blockIdx.y;
    /* An index that varies would put the arguments on the stack. */
    float *to = which == 0 ? sums.to[0] : which == 1 ? sums.to[1] : sums.to[2];
    if (!to) return;
    Values<1> total = {};
    for (int64_t g = warp_index(); column < sums.width && g < groups; g += thread_count() / WARP)
        total[0] += partials[(g * sums.count + which) * sums.width + column];
    total = sum_of_warps(total, shared_memory<float>());
    if (warp_index() == 0 && column < sums.width)
        to[column] = sums.add ? to[column] + total[0] : total[0];
}

template <typename T, int V> struct Matrix {
    const T *data;

    DEVICE Values<V> operator()(int64_t /*row*/, int64_t at) const {
        return load<V>(data + at);
    }
};

} // namespace

void join_column_sums(Gpu &gpu, const char *name, const ColumnSums &sums, int64_t groups) {
    const int threads =
        WARP * static_cast<int>(smaller<int64_t>(divide_up(groups, 4), MAX_JOIN_WARPS));
    launch(gpu, name, join_groups,
           {divide_up(sums.width, WARP), threads, sizeof(float) * static_cast<size_t>(threads),
            sums.count},
           sums, static_cast<const float *>(gpu.scratch), groups);
}

void column_sums(Gpu &gpu, const char *name, const void *matrix, int64_t rows, int64_t width,
                 float *to, bool add) {
    if (!to) return;
    with_vector(gpu, width, {matrix}, [&](auto element, auto vector) {
        using T = decltype(element);
        constexpr int V = decltype(vector)::value;
        column_sums_of<V>(gpu, name, Matrix<T, V>{static_cast<const T *>(matrix)}, rows, width, to,
                          add);
    });
}
