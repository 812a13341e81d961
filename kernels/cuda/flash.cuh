/* What every kind of flash attention (Dao, 2023) shares.
 *
 * A block keeps a tile of its own positions, 16 to a warp, and streams the other side's through
 * shared memory, loading the next tile while it works on this one. flash_forward.cuh and
 * flash_backward.cuh have the algorithm once, for any Tiling, which supplies the matmuls:
 *
 *     T, D                  the element type and the head size
 *     THREADS, ROWS         of a block
 *     STREAMED              the positions in a tile of the other side
 *     GROUP_ROWS            the rows whose threads multiply together, and so must branch together
 *     BLOCKS                that must fit on one SM, which limits the registers
 *     COMPILED              whether the architecture being compiled for has the instructions
 *     Tile<rows>            a layout in shared memory, with element(row, column)
 *     group_row()           the first row of this thread's group
 *     weights(sums)         [16, STREAMED] floats, as the left side of add_rows
 *     dot_rows(sums, own, group_row, streamed)    sums = own x the transpose of streamed
 *     add_rows(sums, weights, streamed)           sums += weights x streamed
 *
 * Matmuls may be asynchronous. So begin(inputs...) goes before a run of them, and their results
 * are ready after wait<pending>(results...), which lets that many later ones go on. Copies reach
 * them after arrive(), a barrier. */
#pragma once

#include "kernels/cuda/attention.cuh"

constexpr int WARP_ROWS = 16;

/* A warp's [16, N] floats, as tensor cores leave them. A lane holds parts of two rows. */
template <int N> struct Sums {
    static constexpr int COUNT = N / 2;
    float at[COUNT];

    DEVICE float &operator[](int i) {
        return at[i];
    }
    DEVICE float operator[](int i) const {
        return at[i];
    }
};

/* Which of the lane's two rows element i is in. */
DEVICE constexpr int part_of(int i) {
    return i / 2 % 2;
}

/* Within the block's tile. */
DEVICE int row_of(int part) {
    return warp_index() * WARP_ROWS + lane_index() / 4 + 8 * part;
}

DEVICE int column_of(int i) {
    return i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
}

/* Calls body(i) for each element that a lane holds of N columns. */
template <int N, typename Body> DEVICE void each_element(Body body) {
    UNROLL for (int i = 0; i < Sums<N>::COUNT; i++) body(i);
}

enum MaskSide { MASK_BEFORE, MASK_AFTER };

/* If `needed`, masks the scores on one side of column edge(part) in each row. ptxas would predicate
 * a plain branch, and every tile would pay to issue its instructions. So this is a loop of at most
 * one round, whose counter enters the comparisons to keep them inside. */
template <MaskSide side, int N, typename Edge>
DEVICE void mask_scores(Sums<N> &scores, bool needed, Edge edge) {
    uint32_t rounds = needed;
    pin_register(rounds);
    NO_UNROLL for (int round = 0; round < static_cast<int>(rounds); round++) {
        const int edges[2] = {edge(0) - column_of(0) + round, edge(1) - column_of(0) + round};
        each_element<N>([&](int i) {
            const int column = column_of(i) - column_of(0);
            if (side == MASK_AFTER ? column > edges[part_of(i)] : column < edges[part_of(i)])
                scores[i] = -INFINITY;
        });
    }
}

/* A warp's 16 rows as the left side of a matmul, in STEPS of 32 bytes a row. */
template <int STEPS> struct Fragments { uint32_t at[STEPS][4]; };

template <typename T> constexpr int PIECE = 16 / sizeof(T);
template <typename T> constexpr int STEP = 2 * PIECE<T>;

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

/* In a 16-bit type the layouts agree, so one matmul feeds the next without leaving its lane. */
template <typename T, int N> DEVICE Fragments<N / 16> to_fragments(const Sums<N> &sums) {
    Fragments<N / 16> fragments;
    UNROLL for (int i = 0; i < sums.COUNT; i += 2) fragments.at[i / 8][i / 2 % 4] =
        pack<T>(sums[i], sums[i + 1]);
    return fragments;
}

/* Starts to copy the positions from `first`, with zeros for those past the sequence's end. */
template <int THREADS, typename Tile>
DEVICE void fetch(Tile &tile, const typename Tile::T *rows, int64_t stride, int first, int length) {
    constexpr int piece = PIECE<typename Tile::T>, across = Tile::D / piece,
                  down = THREADS / across;
    static_assert(THREADS % across == 0 && Tile::ROWS % down == 0, "the threads cover the tile");
    const int row = thread_index() / across, column = thread_index() % across * piece;
    const auto *from = rows + (first + row) * stride + column;
    UNROLL for (int r = 0; r < Tile::ROWS; r += down, from += down * stride)
        copy_async(tile.element(row + r, column), from, r < length - first - row);
}

/* Writes a warp's result, times each row's factor, in 16-byte pieces by way of its own rows of the
 * block's tile. No matmul may still be reading that. */
template <typename Tile>
DEVICE void write(Tile &tile, const Sums<Tile::D> &sums, const float (&factors)[2],
                  typename Tile::T *rows, int64_t stride, const Place &place) {
    using T = typename Tile::T;
    using Piece = typename Access<T, PIECE<T>>::Elements;
    constexpr int across = Tile::D / PIECE<T>, down = WARP / across;
    UNROLL for (int i = 0; i < sums.COUNT; i += 2) {
        const float factor = factors[part_of(i)];
        store(tile.element(row_of(part_of(i)), column_of(i)),
              Values<2>{{sums[i] * factor, sums[i + 1] * factor}});
    }
    __syncwarp();
    const int row = warp_index() * WARP_ROWS + lane_index() / across,
              column = lane_index() % across * PIECE<T>;
    T *to = rows + (place.first + row) * stride + column;
    UNROLL for (int r = 0; r < WARP_ROWS; r += down, to += down * stride) {
        const Piece piece = *reinterpret_cast<const Piece *>(tile.element(row + r, column));
        if (r < place.length - place.first - row) *reinterpret_cast<Piece *>(to) = piece;
    }
}

/* A block of queries, and the tiles of keys and values that it streams. */
template <typename Tiling> struct KeyStream {
    static constexpr int N = Tiling::STREAMED;
    struct Shared {
        typename Tiling::template Tile<N> keys[2], values[2];
    };

    const Attention &op;
    const Place place;
    const Head head;
    const int group_row = Tiling::group_row(), group_query = place.first + group_row;
    /* The keys that some query of the block sees. */
    const int end = op.causal ? smaller(place.first + Tiling::ROWS, place.length) : place.length;

    DEVICE void fetch_tile(Shared &shared, int buffer, int first) const {
        using T = typename Tiling::T;
        if (first >= end) return;
        fetch<Tiling::THREADS>(shared.keys[buffer], as<T>(op.k) + head.kv, op.kv_stride, first,
                               place.length);
        fetch<Tiling::THREADS>(shared.values[buffer], as<T>(op.v) + head.kv, op.kv_stride, first,
                               place.length);
    }

    DEVICE bool group_sees(int first) const {
        return group_query < place.length &&
               (!op.causal || first < group_query + Tiling::GROUP_ROWS);
    }

    /* Masks the keys that are past the end or in a query's future. */
    DEVICE void mask_keys(Sums<N> &scores, int first) const {
        mask_scores<MASK_AFTER>(
            scores, first + N > place.length || (op.causal && first + N > group_query + 1),
            [&](int part) { return (op.causal ? query(part) : place.length - 1) - first; });
    }

    /* Rows past the end borrow the last one's numbers, and are never written. */
    DEVICE int query(int part) const {
        return smaller(place.first + row_of(part), place.length - 1);
    }

    /* Whether this lane is the one that writes a row's statistic. */
    DEVICE bool owns(int part) const {
        return lane_index() % 4 == 0 && place.first + row_of(part) < place.length;
    }

    DEVICE uint64_t dropout_key(const DropoutMask &mask, int part) const {
        return mask.key(op.dropout, place.row + query(part), place.head);
    }
};

/* Each pass is an overload of flash_block, told apart by the layout of its shared memory. */
template <typename Tiling, template <typename> class Shared, typename Op>
__global__ void __launch_bounds__(Tiling::THREADS, Tiling::BLOCKS) flash_kernel(Op op) {
    if constexpr (Tiling::COMPILED)
        flash_block(op, *shared_memory<Shared<Tiling>>());
    else
        __trap();
}

template <typename Tiling, template <typename> class Shared, typename Op>
void launch_flash(Gpu &gpu, const char *name, const Op &op, const Attention &forward,
                  int64_t heads) {
    launch(
        gpu, name, flash_kernel<Tiling, Shared, Op>,
        {attention_blocks(forward, Tiling::ROWS, heads), Tiling::THREADS, sizeof(Shared<Tiling>)},
        op);
}
