/* What the plain and the flash attention kernels share. */
#pragma once

#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

/* A thread block takes some positions of one head of one sequence. */
inline int64_t attention_blocks(const Attention &op, int positions) {
    return op.sequences * op.heads * divide_up(op.longest, positions);
}

/* That head. Positions count from the start of the sequence. */
template <typename T> struct Head {
    int first, length;        /* the block's first position, which may be past the end */
    int64_t index, row;       /* the head's number, and the row where the sequence starts */
    int64_t out_row, qkv_row; /* the strides between positions */
    int64_t out_at, qkv_at, statistics_at;
    const T *q, *k, *v;
    float scale;

    /* Blocks start roughly in order, and under a causal mask late queries have the most to do. */
    DEVICE Head(const Attention &op, int positions, bool late_first) {
        const int64_t blocks = divide_up(op.longest, positions), block = block_index() % blocks;
        const int64_t sequence = block_index() / blocks / op.heads;
        first = static_cast<int>(late_first ? blocks - 1 - block : block) * positions;
        index = block_index() / blocks % op.heads;
        row = op.offsets ? op.offsets[sequence] : 0;
        length = static_cast<int>((op.offsets ? op.offsets[sequence + 1] : op.rows) - row);
        out_row = op.heads * op.head_size;
        qkv_row = 3 * out_row;
        out_at = row * out_row + index * op.head_size;
        qkv_at = row * qkv_row + index * op.head_size;
        statistics_at = index * op.rows + row;
        q = as<T>(op.qkv) + qkv_at;
        k = q + out_row;
        v = k + out_row;
        scale = 1 / sqrtf(static_cast<float>(op.head_size));
    }
};

/* These return false, having done nothing, for a case that needs the plain kernels. */
bool flash_forward(Gpu &gpu, const Attention &op);
bool flash_backward(Gpu &gpu, const AttentionBackward &op);
