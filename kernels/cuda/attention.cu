/* Chooses among the attention kernels. The choice depends only on the card, the precision, the
 * shapes and `plain`, so a resumed run makes the same. */
#include "kernels/cuda/attention.cuh"

namespace {

/* Sequences shorter than this on average would leave most of a large tile idle. */
constexpr int SHORT = 64;

const AttentionKernels *flash_kernels(const Gpu &gpu, const Attention &op) {
    const bool small_tiles = smaller(op.longest, op.rows / op.sequences) < SHORT;
    if (gpu.precision == PRECISION_TF32) return tf32_attention(op.head_size, small_tiles);
    const AttentionKernels *hopper =
        gpu.uses(PLAIN_WGMMA) && !small_tiles ? wgmma_attention(gpu, op.head_size) : nullptr;
    return hopper ? hopper : mma_attention(gpu, op.head_size, small_tiles);
}

const AttentionKernels &choose(const Gpu &gpu, const Attention &op, bool gradients_aligned) {
    const auto stride_bytes = static_cast<size_t>(op.q_stride | op.kv_stride) * gpu.element_size;
    const bool wide_accesses =
        gradients_aligned && aligned({op.q, op.k, op.v, op.out}) && stride_bytes % 16 == 0;
    const AttentionKernels *flash =
        gpu.uses(PLAIN_ATTENTION) && wide_accesses ? flash_kernels(gpu, op) : nullptr;
    return flash ? *flash : *plain_attention();
}

} // namespace

void cuda_attention_forward(Device *device, const Attention *op) {
    Gpu &gpu = gpu_of(device);
    choose(gpu, *op, true).forward(gpu, *op);
}

void cuda_attention_backward(Device *device, const AttentionBackward *op) {
    Gpu &gpu = gpu_of(device);
    choose(gpu, op->forward, aligned({op->d_out, op->d_q, op->d_k, op->d_v})).backward(gpu, *op);
}
