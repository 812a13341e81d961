/* The hash by which ranks compare their weights. */
#include "kernels/checksum.h"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

namespace {

constexpr int THREADS = 256, MAX_BLOCKS = 2048;

__global__ void __launch_bounds__(THREADS) hash_words(Checksum op, uint64_t *partials) {
    uint64_t sum = 0;
    for (int64_t i = global_thread(); i < checksum_words(&op); i += int64_t{gridDim.x} * THREADS)
        sum += checksum_term(as<uint64_t>(op.memory)[i], i);
    sum = block_sum(sum, shared_memory<uint64_t>());
    if (thread_index() == 0) partials[block_index()] = sum;
}

__global__ void __launch_bounds__(THREADS)
    finish_hash(Checksum op, const uint64_t *partials, int64_t count) {
    const uint64_t sum = sum_of_partials(partials, count, shared_memory<uint64_t>());
    if (thread_index() == 0) checksum_finish(&op, sum);
}

} // namespace

void cuda_checksum(Device *device, const Checksum *op) {
    Gpu &gpu = gpu_of(device);
    auto *partials = static_cast<uint64_t *>(gpu.scratch);
    const int64_t blocks =
        smaller<int64_t>(divide_up(checksum_words(op), int64_t{16} * THREADS), MAX_BLOCKS);
    constexpr size_t shared = sizeof(uint64_t[WARP]);
    if (blocks > 0) launch(gpu, "checksum", hash_words, {blocks, THREADS, shared}, *op, partials);
    launch(gpu, "checksum total", finish_hash, {1, THREADS, shared}, *op, partials, blocks);
}
