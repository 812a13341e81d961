/* Flash attention with Hopper's wgmma. A warpgroup of four warps multiplies 64 rows at a time,
 * reading the streamed tile straight from shared memory. An SM holds several warpgroups, so that
 * one's products run during another's softmax. */
#include "kernels/cuda/flash_backward.cuh"
#include "kernels/cuda/flash_forward.cuh"

namespace {

constexpr int WARPGROUP = 4 * WARP, PANEL = 64;

/* Panels of 64 columns with the 128-byte swizzle: piece p of row r lies at p ^ (r % 8). The swizzle
 * acts on addresses, so a tile starts on a multiple of eight rows' bytes. */
template <typename Element, int ROWS_, int D_> struct alignas(1024) SwizzledTile {
    using T = Element;
    static constexpr int ROWS = ROWS_, D = D_;
    T at[ROWS * D];

    DEVICE static unsigned index(unsigned row, unsigned column) {
        return (column / PANEL * ROWS + row) * PANEL + (column % PANEL ^ row % 8 * 8);
    }
    DEVICE T *element(int row, int column) {
        return at + index(static_cast<unsigned>(row), static_cast<unsigned>(column));
    }
    DEVICE const T *element(int row, int column) const {
        return at + index(static_cast<unsigned>(row), static_cast<unsigned>(column));
    }

    /* PTX's matrix descriptor for the part from this element on; `row` is a multiple of 8. In units
     * of 16 bytes it has the address, then the leading and the stride offsets. The stride leads
     * from one eight rows to the next, and no product of one panel uses the other. */
    DEVICE uint64_t descriptor(int row, int column) const {
        constexpr uint64_t eight_rows = sizeof(T[8][PANEL]) / 16, swizzle_128 = 1;
        const auto offset =
            static_cast<uint32_t>((column / PANEL * ROWS + row) * PANEL + column % PANEL) /
            PIECE<T>;
        const uint32_t address = (shared_address(at) & 0x3ffff) / 16 + offset;
        return address | eight_rows << 16 | eight_rows << 32 | swizzle_128 << 62;
    }
};

template <int N> DEVICE void pin(Sums<N> &sums) {
    UNROLL for (float &value : sums.at) pin_register(value);
}

template <int STEPS> DEVICE void pin(Fragments<STEPS> &fragments) {
    UNROLL for (auto &step : fragments.at) {
        UNROLL for (uint32_t &bits : step) pin_register(bits);
    }
}

/* With IN_REGISTERS the block's own side stays there, which halves what a product reads of shared
 * memory. Without, it would take all of that memory's bandwidth. */
template <typename Element, int D_, int GROUPS, int BLOCKS_, bool IN_REGISTERS> struct WgmmaTiling {
    using T = Element;
    static constexpr int D = D_, THREADS = GROUPS * WARPGROUP, GROUP_ROWS = 64;
    static constexpr int ROWS = GROUPS * GROUP_ROWS, STREAMED = 64, BLOCKS = BLOCKS_;
    static constexpr bool COMPILED = HAS_WGMMA;
    template <int N> using Tile = SwizzledTile<T, N, D>;
    using Weights = Fragments<STREAMED / 16>;

    struct InShared {
        const Tile<ROWS> *tile;
        int row;
    };

    /* ptxas serialises the products under a branch unless it knows that a warp takes it as one. */
    DEVICE static int group_row() {
        return GROUPS == 1 ? 0 : warp_uniform(thread_index() / WARPGROUP) * GROUP_ROWS;
    }

    DEVICE static auto operand(const Tile<ROWS> &own) {
        if constexpr (IN_REGISTERS)
            return load_fragments(own);
        else
            return InShared{&own, group_row()};
    }

    DEVICE static Weights weights(const Sums<STREAMED> &sums) {
        return to_fragments<T>(sums);
    }

    DEVICE static void dot_rows(Sums<STREAMED> &sums, const Fragments<D / 16> &own,
                                const Tile<STREAMED> &tile) {
        UNROLL for (int k = 0; k < D; k += 16)
            wgmma<T, false>(sums.at, own.at[k / 16], tile.descriptor(0, k), k > 0);
        wgmma_commit();
    }

    DEVICE static void dot_rows(Sums<STREAMED> &sums, InShared own, const Tile<STREAMED> &tile) {
        UNROLL for (int k = 0; k < D; k += 16) wgmma<T, false>(
            sums.at, own.tile->descriptor(own.row, k), tile.descriptor(0, k), k > 0);
        wgmma_commit();
    }

    DEVICE static void add_rows(Sums<D> &sums, const Weights &left, const Tile<STREAMED> &tile) {
        UNROLL for (int k = 0; k < STREAMED; k += 16) {
            UNROLL for (int n = 0; n < D; n += PANEL)
                wgmma<T, true>(&sums.at[n / 2], left.at[k / 16], tile.descriptor(k, n), true);
        }
        wgmma_commit();
    }

    template <typename... Inputs> DEVICE static void begin(Inputs &...inputs) {
        (pin(inputs), ...);
        wgmma_fence();
    }

    template <int PENDING, typename... Results> DEVICE static void wait(Results &...results) {
        wgmma_wait<PENDING>();
        (pin(results), ...);
    }

    DEVICE static void arrive() {
        copy_wait();
        async_proxy_fence();
        __syncthreads();
    }
};

/* The forward pass does the least with each streamed tile, so two warpgroups share it. The blocks
 * are as many as leave each kernel its registers. */
template <typename T>
constexpr AttentionKernels kernels_64 = {
    flash_forward<WgmmaTiling<T, 64, 2, 2, true>>,
    flash_backward<WgmmaTiling<T, 64, 1, 3, true>, WgmmaTiling<T, 64, 1, 3, false>>};

template <typename T>
constexpr AttentionKernels kernels_128 = {
    flash_forward<WgmmaTiling<T, 128, 1, 2, true>>,
    flash_backward<WgmmaTiling<T, 128, 1, 2, true>, WgmmaTiling<T, 128, 1, 2, false>>};

template <typename T> const AttentionKernels *kernels(int64_t head_size) {
    return head_size == 64 ? &kernels_64<T> : head_size == 128 ? &kernels_128<T> : nullptr;
}

} // namespace

const AttentionKernels *wgmma_attention(const Gpu &gpu, int64_t head_size) {
    return gpu.precision == PRECISION_BF16 ? kernels<__nv_bfloat16>(head_size)
                                           : kernels<__half>(head_size);
}
