/* Flash attention in the 16-bit types, with sm_80's instructions. */
#include "kernels/cuda/flash_mma.cuh"

namespace {

template <typename T, int D> const AttentionKernels *kernels(bool small_tiles) {
    /* The backward pass streams fewer positions of a wide head, whose sums fill the registers. */
    constexpr int streamed = D > 64 ? 32 : 64, blocks = D > 64 ? 2 : 3;
    using Forward = MmaTiling<T, D, 4, 64, blocks>;
    using Queries = MmaTiling<T, D, 4, streamed, blocks>;
    using Keys = MmaTiling<T, D, 4, streamed, 2>;
    return small_tiles ? &small_tile_kernels<T, D> : &mma_kernels<Forward, Queries, Keys>;
}

template <typename T> const AttentionKernels *kernels(int64_t head_size, bool small_tiles) {
    switch (head_size) {
    case 32: return kernels<T, 32>(small_tiles);
    case 64: return kernels<T, 64>(small_tiles);
    case 128: return kernels<T, 128>(small_tiles);
    default: return nullptr;
    }
}

} // namespace

const AttentionKernels *mma_attention(const Gpu &gpu, int64_t head_size, bool small_tiles) {
    return gpu.precision == PRECISION_BF16 ? kernels<__nv_bfloat16>(head_size, small_tiles)
                                           : kernels<__half>(head_size, small_tiles);
}
