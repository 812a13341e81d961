#include "kernels/cuda/columns.cuh"

namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP;

/* partials is [groups, 2, width]. */
template <typename T, int V>
__global__ void __launch_bounds__(THREADS) sum_group(ColumnSums op, float *partials) {
    const int64_t column = (block_index() * WARP + lane_index()) * V, group = blockIdx.y;
    Values<V> bias = {}, gain = {};
    for (int64_t r = group * WARPS + warp_index(); column < op.width && r < op.rows;
         r += int64_t{gridDim.y} * WARPS) {
        const Values<V> d = load<V>(as<T>(op.d_out) + r * op.width + column);
        UNROLL for (int i = 0; i < V; i++) bias[i] += d[i];
        if (!op.d_gain) continue;
        const Values<V> x = load<V>(as<T>(op.sum) + r * op.width + column);
        const float mean = op.statistics[2 * r], scale = op.statistics[2 * r + 1];
        UNROLL for (int i = 0; i < V; i++) gain[i] += d[i] * ((x[i] - mean) * scale);
    }
    bias = sum_of_warps(bias, shared_memory<float>());
    if (op.d_gain) gain = sum_of_warps(gain, shared_memory<float>() + int64_t{V} * THREADS);
    if (warp_index() > 0 || column >= op.width) return;
    store(partials + 2 * group * op.width + column, bias);
    if (op.d_gain) store(partials + (2 * group + 1) * op.width + column, gain);
}

__global__ void __launch_bounds__(THREADS)
    sum_groups(ColumnSums op, const float *partials, int64_t groups) {
    const int64_t column = block_index() * WARP + lane_index(), which = blockIdx.y;
    Values<1> total = {};
    for (int64_t g = warp_index(); column < op.width && g < groups; g += WARPS)
        total[0] += partials[(2 * g + which) * op.width + column];
    total = sum_of_warps(total, shared_memory<float>());
    float *sums = which == 0 ? op.d_bias : op.d_gain;
    if (sums && warp_index() == 0 && column < op.width) sums[column] += total[0];
}

} // namespace

void column_sums(Gpu &gpu, const ColumnSums &op) {
    const int64_t room = SCRATCH_BYTES / (2 * op.width * int64_t{sizeof(float)});
    const int64_t groups = smaller(smaller<int64_t>(divide_up(op.rows, 64), 256), room);
    auto *partials = static_cast<float *>(gpu.scratch);
    with_vector(gpu, op.width, {op.d_out, op.sum}, [&](auto element, auto vector) {
        constexpr int V = decltype(vector)::value;
        launch(gpu, "column sums", sum_group<decltype(element), V>,
               {divide_up(op.width, int64_t{WARP} * V), THREADS, sizeof(float) * 2 * V * THREADS,
                groups},
               op, partials);
    });
    launch(gpu, "column sums", sum_groups,
           {divide_up(op.width, WARP), THREADS, sizeof(float) * THREADS, op.d_gain ? 2 : 1}, op,
           partials, groups);
}
