/* What the plain and the flash attention kernels share. */
#pragma once

#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

/* A thread block takes a tile of positions, of one head of one sequence. This numbers the tiles so
 * that a sequence has as many as its length needs, or one more, whatever the others' lengths. */
__host__ DEVICE constexpr int64_t first_tile(int64_t sequence, int64_t row, int positions) {
    return (row + sequence * (positions - 1)) / positions;
}

inline int64_t attention_blocks(const Attention &op, int positions, int64_t heads) {
    return first_tile(op.sequences, op.rows, positions) * heads;
}

/* A block's tile. Positions count from the start of the sequence. */
struct Place {
    int row, length; /* of the sequence */
    int head, first;

    DEVICE bool empty() const {
        return first >= length;
    }
};

/* A head's tiles are neighbours, so that they share L2. Blocks start roughly in order, and under a
 * causal mask late queries have the most to do. */
DEVICE Place block_place(const Attention &op, int positions, int64_t heads, bool late_first) {
    const auto first_block = [&](int sequence) {
        return first_tile(sequence, op.offsets[sequence], positions) * heads;
    };
    int sequence = 0;
    for (int end = static_cast<int>(op.sequences); end - sequence > 1;) {
        const int middle = (sequence + end) / 2;
        if (first_block(middle) <= block_index())
            sequence = middle;
        else
            end = middle;
    }
    const int row = op.offsets[sequence], next_row = op.offsets[sequence + 1];
    const auto tiles = static_cast<int>(first_tile(sequence + 1, next_row, positions) -
                                        first_tile(sequence, row, positions));
    const auto block = static_cast<int>(block_index() - first_block(sequence));
    if (block < 0 || block / tiles >= heads) return {};
    const int tile = late_first ? tiles - 1 - block % tiles : block % tiles;
    return {row, next_row - row, block / tiles, tile * positions};
}

/* Where one query head of a sequence starts in each tensor. */
struct Head {
    int64_t q, kv, out, statistics;
    int64_t out_stride;

    DEVICE Head(const Attention &op, int64_t row, int head)
        : q(row * op.q_stride + head * op.head_size),
          kv(row * op.kv_stride + head / heads_per_kv(op) * op.head_size),
          out((row * op.heads + head) * op.head_size), statistics(head * op.rows + row),
          out_stride(op.heads * op.head_size) {
    }

    DEVICE static int heads_per_kv(const Attention &op) {
        return static_cast<int>(op.heads) / static_cast<int>(op.kv_heads);
    }
};

DEVICE float score_scale(const Attention &op) {
    return 1 / sqrtf(static_cast<float>(op.head_size));
}

/* One way to compute attention. */
struct AttentionKernels {
    void (*forward)(Gpu &gpu, const Attention &op);
    void (*backward)(Gpu &gpu, const AttentionBackward &op);
};

/* Each is NULL for a head size that it lacks. `small_tiles` asks for tiles of 16 positions. */
const AttentionKernels *wgmma_attention(const Gpu &gpu, int64_t head_size);
const AttentionKernels *mma_attention(const Gpu &gpu, int64_t head_size, bool small_tiles);
const AttentionKernels *tf32_attention(int64_t head_size, bool small_tiles);

/* For any head size, precision and card. */
const AttentionKernels *plain_attention();
