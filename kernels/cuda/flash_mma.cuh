/* The Tiling for sm_80's mma, in 16-bit types and TF32. Each warp multiplies by itself, and has the
 * result at once. */
#pragma once

#include "kernels/cuda/flash_backward.cuh"
#include "kernels/cuda/flash_forward.cuh"

/* The padding spreads eight rows over all the banks. */
template <typename Element, int ROWS_, int D_> struct alignas(16) PaddedTile {
    using T = Element;
    static constexpr int ROWS = ROWS_, D = D_;
    T at[ROWS][D + PIECE<T>];

    DEVICE T *element(int row, int column) {
        return &at[row][column];
    }
    DEVICE const T *element(int row, int column) const {
        return &at[row][column];
    }
};

template <typename Element, int D_, int WARPS, int STREAMED_, int BLOCKS_ = 1> struct MmaTiling {
    using T = Element;
    static constexpr int D = D_, THREADS = WARPS * WARP, ROWS = WARPS * WARP_ROWS;
    static constexpr int STREAMED = STREAMED_, GROUP_ROWS = WARP_ROWS, BLOCKS = BLOCKS_;
    static constexpr bool COMPILED = HAS_MMA, TF32 = std::is_same_v<T, float>;
    template <int N> using Tile = PaddedTile<T, N, D>;
    using Weights = Fragments<STREAMED / STEP<T>>;

    DEVICE static int group_row() {
        return warp_index() * WARP_ROWS;
    }

    /* TF32's left side wants columns t and t + 4 where a lane has 2 t and 2 t + 1. They go in as
     * they are, and add_rows permutes the rows of the right side to match. */
    DEVICE static Weights weights(const Sums<STREAMED> &sums) {
        Weights fragments;
        if constexpr (TF32)
            each_element<STREAMED>(
                [&](int i) { fragments.at[i / 4][i % 2 * 2 + part_of(i)] = to_tf32(sums[i]); });
        else
            fragments = to_fragments<T>(sums);
        return fragments;
    }

    DEVICE static void dot_rows(Sums<STREAMED> &sums, const Tile<ROWS> &own, int group_row,
                                const Tile<STREAMED> &tile) {
        sums = {};
        UNROLL for (int k = 0; k < D; k += STEP<T>) {
            uint32_t a[4];
            load_operand(
                a, own.element(group_row + lane_index() % 16, k + lane_index() / 16 * PIECE<T>));
            UNROLL for (int n = 0; n < STREAMED; n += 16) {
                uint32_t b[4];
                load_operand(b, tile.element(n + lane_index() / 16 * 8 + lane_index() % 8,
                                             k + lane_index() / 8 % 2 * PIECE<T>));
                mma<T>(&sums.at[n / 2], a, b[0], b[1]);
                mma<T>(&sums.at[n / 2 + 4], a, b[2], b[3]);
            }
        }
    }

    DEVICE static void add_rows(Sums<D> &sums, const Weights &left, const Tile<STREAMED> &tile) {
        UNROLL for (int k = 0; k < STREAMED; k += STEP<T>) {
            UNROLL for (int n = 0; n < D; n += 16) {
                uint32_t b[4];
                if constexpr (TF32) {
                    UNROLL for (int i = 0; i < 4; i++) b[i] = to_tf32(*tile.element(
                        k + lane_index() % 4 * 2 + i % 2, n + i / 2 * 8 + lane_index() / 4));
                } else {
                    load_matrices<true>(
                        b, tile.element(k + lane_index() % 16, n + lane_index() / 16 * 8));
                }
                mma<T>(&sums.at[n / 2], left.at[k / STEP<T>], b[0], b[1]);
                mma<T>(&sums.at[n / 2 + 4], left.at[k / STEP<T>], b[2], b[3]);
            }
        }
    }

    template <typename... Inputs> DEVICE static void begin(Inputs &.../*inputs*/) {
    }

    template <int PENDING, typename... Results> DEVICE static void wait(Results &.../*results*/) {
    }

    DEVICE static void arrive() {
        copy_wait();
        __syncthreads();
    }

  private:
    /* ldmatrix moves bytes, so it serves TF32 too. Unrounded, the matmul would cut its inputs. */
    DEVICE static void load_operand(uint32_t (&to)[4], const T *row) {
        load_matrices<false>(to, row);
        if constexpr (TF32) {
            UNROLL for (uint32_t &bits : to) bits = to_tf32(__uint_as_float(bits));
        }
    }
};

template <typename Forward, typename Queries = Forward, typename Keys = Queries>
constexpr AttentionKernels mma_kernels = {flash_forward<Forward>, flash_backward<Queries, Keys>};

/* A warp to 16 positions, against 16 at a time. */
template <typename T, int D>
constexpr AttentionKernels small_tile_kernels = mma_kernels<MmaTiling<T, D, 1, 16>>;
