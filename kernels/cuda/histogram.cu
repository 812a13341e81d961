/* Each block leaves a Distribution of its own in the scratch, first the range and then the counts,
 * and one block joins them after each round. Every thread counts in its own bins, so no atomics are
 * needed. */
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

namespace {

constexpr int THREADS = 128, MAX_BLOCKS = 1024;

struct Slots {
    double squares[WARP];
    float lows[WARP], highs[WARP];
};

DEVICE bool is_finite(float x) {
    return fabsf(x) <= FLT_MAX;
}

DEVICE void store_range(Distribution *to, float least, float greatest, double squares) {
    Slots &slots = *shared_memory<Slots>();
    least = -block_max(-least, slots.lows);
    greatest = block_max(greatest, slots.highs);
    squares = block_sum(squares, slots.squares);
    if (thread_index() > 0) return;
    to->least = least;
    to->greatest = greatest;
    to->squares = squares;
}

__global__ void __launch_bounds__(THREADS) find_range(Histogram op, Distribution *parts) {
    float least = FLT_MAX, greatest = -FLT_MAX;
    double squares = 0;
    for (int64_t i = global_thread(); i < op.count; i += int64_t{gridDim.x} * THREADS) {
        const float x = op.values[i];
        squares += static_cast<double>(x) * x;
        if (!is_finite(x)) continue;
        least = fminf(least, x);
        greatest = fmaxf(greatest, x);
    }
    store_range(parts + block_index(), least, greatest, squares);
}

__global__ void __launch_bounds__(THREADS)
    join_ranges(Histogram op, const Distribution *parts, int64_t count) {
    float least = FLT_MAX, greatest = -FLT_MAX;
    double squares = 0;
    for (int64_t i = thread_index(); i < count; i += THREADS) {
        least = fminf(least, parts[i].least);
        greatest = fmaxf(greatest, parts[i].greatest);
        squares += parts[i].squares;
    }
    store_range(op.result, least, greatest, squares);
}

__global__ void __launch_bounds__(THREADS) count_bins(Histogram op, Distribution *parts) {
    auto *bins = shared_memory<uint32_t[THREADS]>();
    const float least = op.result->least, greatest = op.result->greatest;
    for (int bin = 0; bin < HISTOGRAM_BINS; bin++) bins[bin][thread_index()] = 0;
    for (int64_t i = global_thread(); i < op.count; i += int64_t{gridDim.x} * THREADS)
        if (is_finite(op.values[i]))
            bins[histogram_bin(op.values[i], least, greatest)][thread_index()]++;
    __syncthreads();
    if (thread_index() >= HISTOGRAM_BINS) return;
    uint64_t total = 0;
    for (int i = 0; i < THREADS; i++) total += bins[thread_index()][(i + thread_index()) % THREADS];
    parts[block_index()].counts[thread_index()] = total;
}

__global__ void __launch_bounds__(HISTOGRAM_BINS)
    join_bins(Histogram op, const Distribution *parts, int64_t count) {
    uint64_t total = 0;
    for (int64_t i = 0; i < count; i++) total += parts[i].counts[thread_index()];
    op.result->counts[thread_index()] = total;
}

} // namespace

void cuda_histogram(Device *device, const Histogram *op) {
    Gpu &gpu = gpu_of(device);
    auto *parts = static_cast<Distribution *>(gpu.scratch);
    const int64_t blocks =
        smaller<int64_t>(divide_up(op->count, int64_t{64} * THREADS), MAX_BLOCKS);
    launch(gpu, "histogram range", find_range, {blocks, THREADS, sizeof(Slots)}, *op, parts);
    launch(gpu, "histogram range", join_ranges, {1, THREADS, sizeof(Slots)}, *op, parts, blocks);
    launch(gpu, "histogram", count_bins,
           {blocks, THREADS, sizeof(uint32_t[HISTOGRAM_BINS][THREADS])}, *op, parts);
    launch(gpu, "histogram", join_bins, {1, HISTOGRAM_BINS}, *op, parts, blocks);
}
