/* Flash attention in TF32. */
#include "kernels/cuda/flash_mma.cuh"

namespace {

template <int D> const AttentionKernels *kernels(bool small_tiles) {
    /* As large as fits the 99 KB of shared memory that every card from sm_80 on gives a block. */
    using Large = MmaTiling<float, D, (D > 64 ? 2 : 4), (D > 64 ? 16 : 32)>;
    return small_tiles ? &small_tile_kernels<float, D> : &mma_kernels<Large>;
}

} // namespace

const AttentionKernels *tf32_attention(int64_t head_size, bool small_tiles) {
    switch (head_size) {
    case 32: return kernels<32>(small_tiles);
    case 64: return kernels<64>(small_tiles);
    case 128: return kernels<128>(small_tiles);
    default: return nullptr;
    }
}
