/* Tiles and tensor-core products for flash attention (Dao, 2023), with sm_80 instructions.
 *
 * A block keeps 64 positions, 16 to a warp, and streams the other side's through shared memory,
 * loading the next tile while it works on this one. */
#pragma once

#include "kernels/cuda/attention.cuh"

constexpr int FLASH_THREADS = 128, WARP_ROWS = 16, BLOCK_ROWS = FLASH_THREADS / WARP * WARP_ROWS;

/* A warp's [16, N] floats. A lane holds two rows: at[j][2 part + i] is at (row(part), column(j,
 * i)). */
template <int N> struct Sums {
    float at[N / 8][4];

    DEVICE static int row(int part) {
        return warp_index() * WARP_ROWS + lane_index() / 4 + 8 * part;
    }
    DEVICE static int column(int j, int i) {
        return 8 * j + 2 * (lane_index() % 4) + i;
    }
};

/* A warp's [16, K] 16-bit elements, as the left side of a product. */
template <int K> struct Fragments { uint32_t at[K / 16][4]; };

template <typename T> DEVICE uint32_t pack(float low, float high) {
    uint32_t bits;
    if constexpr (std::is_same_v<T, __half>) {
        const __half2_raw pair = __floats2half2_rn(low, high);
        bits = pair.x | uint32_t{pair.y} << 16;
    } else {
        const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
        bits = pair.x | uint32_t{pair.y} << 16;
    }
    return bits;
}

/* The two layouts agree, so the result of one product feeds the next without leaving its lane. */
template <typename T, int N> DEVICE Fragments<N> to_fragments(const Sums<N> &sums) {
    Fragments<N> fragments;
    UNROLL for (int j = 0; j < N / 8; j++) {
        fragments.at[j / 2][j % 2 * 2] = pack<T>(sums.at[j][0], sums.at[j][1]);
        fragments.at[j / 2][j % 2 * 2 + 1] = pack<T>(sums.at[j][2], sums.at[j][3]);
    }
    return fragments;
}

/* ROWS positions of one head, in shared memory. */
template <typename T, int ROWS, int D> struct alignas(16) Tile {
    T at[ROWS][D + 8]; /* the padding spreads eight rows over all the banks */

    /* Starts to copy the positions from `first`, with zeros for those past the sequence's end. */
    DEVICE void fetch(const T *rows, int64_t stride, int first, int length) {
        constexpr int pieces = D / 8;
        UNROLL for (int n = 0; n < ROWS * pieces / FLASH_THREADS; n++) {
            const int i = n * FLASH_THREADS + thread_index(), r = i / pieces, c = i % pieces * 8;
            const bool valid = first + r < length;
            copy_async(&at[r][c], rows + (valid ? first + r : 0) * stride + c, valid);
        }
    }

    /* This warp's 16 rows. */
    DEVICE Fragments<D> fragments() const {
        Fragments<D> f;
        UNROLL for (int k = 0; k < D / 16; k++) load_matrices<false>(
            f.at[k],
            &at[warp_index() * WARP_ROWS + lane_index() % 16][16 * k + lane_index() / 16 * 8]);
        return f;
    }

    /* left [16, D] x this tile's transpose */
    DEVICE Sums<ROWS> dot_rows(const Fragments<D> &left) const {
        Sums<ROWS> sums = {};
        UNROLL for (int k = 0; k < D / 16; k++) {
            UNROLL for (int j = 0; j < ROWS / 8; j += 2) {
                uint32_t b[4];
                load_matrices<false>(b, &at[8 * j + lane_index() / 16 * 8 + lane_index() % 8]
                                           [16 * k + lane_index() / 8 % 2 * 8]);
                mma<T>(sums.at[j], left.at[k], b[0], b[1]);
                mma<T>(sums.at[j + 1], left.at[k], b[2], b[3]);
            }
        }
        return sums;
    }

    /* sums += weights [16, ROWS] x this tile */
    DEVICE void add_rows(Sums<D> &sums, const Sums<ROWS> &weights) const {
        const Fragments<ROWS> left = to_fragments<T>(weights);
        UNROLL for (int k = 0; k < ROWS / 16; k++) {
            UNROLL for (int j = 0; j < D / 8; j += 2) {
                uint32_t b[4];
                load_matrices<true>(b,
                                    &at[16 * k + lane_index() % 16][8 * j + lane_index() / 16 * 8]);
                mma<T>(sums.at[j], left.at[k], b[0], b[1]);
                mma<T>(sums.at[j + 1], left.at[k], b[2], b[3]);
            }
        }
    }

    /* Writes a warp's result out in 16-byte pieces, by way of its own rows of this tile. */
    DEVICE void write(const Sums<D> &sums, const float (&factors)[2], T *rows, int64_t stride,
                      int first, int length) {
        constexpr int pieces = D / 8;
        __syncwarp();
        UNROLL for (int j = 0; j < D / 8; j++) {
            UNROLL for (int part = 0; part < 2; part++)
                store(&at[sums.row(part)][sums.column(j, 0)],
                      Values<2>{{sums.at[j][2 * part] * factors[part],
                                 sums.at[j][2 * part + 1] * factors[part]}});
        }
        __syncwarp();
        UNROLL for (int n = 0; n < WARP_ROWS * pieces / WARP; n++) {
            const int i = n * WARP + lane_index(), r = warp_index() * WARP_ROWS + i / pieces,
                      c = i % pieces * 8;
            using Piece = typename Access<T, 8>::Elements;
            if (first + r < length)
                *reinterpret_cast<Piece *>(rows + (first + r) * stride + c) =
                    *reinterpret_cast<const Piece *>(&at[r][c]);
        }
    }
};

/* Calls body(j, e, part, column) for each at[j][e] of a Sums<N>. */
template <int N, typename Body> DEVICE void each_element(Body body) {
    UNROLL for (int j = 0; j < N / 8; j++) {
        UNROLL for (int e = 0; e < 4; e++) body(j, e, e / 2, Sums<N>::column(j, e % 2));
    }
}

/* Hides the keys that are past the end or in a query's future, in a tile of [queries, keys]. */
template <int N>
DEVICE void mask_keys(Sums<N> &scores, bool causal, int first_query, int first_key, int length) {
    if (first_key + N <= length && (!causal || first_key + N <= first_query + 1)) return;
    each_element<N>([&](int j, int e, int part, int column) {
        const int key = first_key + column;
        if (key >= length || (causal && key > first_query + scores.row(part)))
            scores.at[j][e] = -INFINITY;
    });
}

/* Calls body(T{}, D) if flash attention can take this case. */
template <typename Body>
bool with_flash(const Gpu &gpu, const Attention &op, std::initializer_list<const void *> tensors,
                Body body) {
    if (gpu.capability < 80 || gpu.element_size != 2 || gpu.plain & PLAIN_ATTENTION ||
        !aligned(tensors))
        return false;
    const auto with_size = [&](auto element) {
        if (op.head_size == 32)
            body(element, std::integral_constant<int, 32>{});
        else if (op.head_size == 64)
            body(element, std::integral_constant<int, 64>{});
        else if (op.head_size == 128)
            body(element, std::integral_constant<int, 128>{});
        else
            return false;
        return true;
    };
    return gpu.precision == PRECISION_BF16 ? with_size(__nv_bfloat16{}) : with_size(__half{});
}
