/* Flash attention in TF32. */
#include "kernels/cuda/flash_mma.cuh"

namespace {

template <int D> const AttentionKernels *kernels(bool narrow) {
    /* As large as fits the 99 KB of shared memory that every card from sm_80 on gives a block. */
    using Wide = MmaTiling<float, D, (D > 64 ? 2 : 4), (D > 64 ? 16 : 32)>;
    return narrow ? &narrow_kernels<float, D> : &mma_kernels<Wide>;
}

} // namespace

const AttentionKernels *tf32_attention(int64_t head_size, bool narrow) {
    switch (head_size) {
    case 32: return kernels<32>(narrow);
    case 64: return kernels<64>(narrow);
    case 128: return kernels<128>(narrow);
    default: return nullptr;
    }
}
