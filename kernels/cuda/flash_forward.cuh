/* Flash attention's forward pass, with a running softmax. flash.cuh says what a Tiling is. */
#pragma once

#include "kernels/cuda/flash.cuh"

template <typename Tiling> struct ForwardShared {
    typename Tiling::template Tile<Tiling::ROWS> queries;
    typename KeyStream<Tiling>::Shared stream;
};

/* A row's four lanes share its maximum, but keep their own parts of its sum until the end. */
struct RunningSoftmax {
    float max[2] = {-FLT_MAX, -FLT_MAX}; /* of the scaled scores, in base 2 */
    float sum[2] = {};

    /* Turns scores into weights relative to the new maximum, and scales `out` to match. */
    template <int N, int D> DEVICE void add(Sums<N> &scores, float to_base_2, Sums<D> &out) {
        float largest[2] = {-FLT_MAX, -FLT_MAX}, rescale[2];
        each_element<N>(
            [&](int i) { largest[part_of(i)] = fmaxf(largest[part_of(i)], scores[i]); });
        UNROLL for (int part = 0; part < 2; part++) {
            const float new_max = fmaxf(max[part], warp_max<4>(largest[part]) * to_base_2);
            rescale[part] = fast_exp2(max[part] - new_max);
            sum[part] *= rescale[part];
            max[part] = new_max;
        }
        each_element<N>([&](int i) {
            scores[i] = fast_exp2(scores[i] * to_base_2 - max[part_of(i)]);
            sum[part_of(i)] += scores[i];
        });
        each_element<D>([&](int i) { out[i] *= rescale[part_of(i)]; });
    }
};

template <typename Tiling> DEVICE void flash_block(const Attention &op, ForwardShared<Tiling> &s) {
    using T = typename Tiling::T;
    constexpr int N = Tiling::STREAMED, D = Tiling::D;
    const Place place = block_place(op, Tiling::ROWS, op.heads, true);
    if (place.empty()) return;
    const Head head(op, place.row, place.head);
    const KeyStream<Tiling> stream = {op, place, head};
    const float to_base_2 = score_scale(op) * LOG2_E;
    const DropoutMask mask(op.dropout);

    fetch<Tiling::THREADS>(s.queries, as<T>(op.q) + head.q, op.q_stride, place.first, place.length);
    stream.fetch_tile(s.stream, 0, 0);
    const uint64_t row_keys[2] = {stream.dropout_key(mask, 0), stream.dropout_key(mask, 1)};
    Tiling::arrive();

    Sums<D> out = {};
    RunningSoftmax softmax;
    for (int first = 0, now = 0; first < stream.end; first += N, now ^= 1) {
        stream.fetch_tile(s.stream, now ^ 1, first + N);
        if (stream.group_sees(first)) {
            Sums<N> scores;
            Tiling::begin();
            Tiling::dot_rows(scores, s.queries, stream.group_row, s.stream.keys[now]);
            Tiling::template wait<0>(scores);
            stream.mask_keys(scores, first);
            softmax.add(scores, to_base_2, out);
            if (mask.on)
                each_element<N>([&](int i) {
                    if (!mask.keeps(row_keys[part_of(i)], first + column_of(i))) scores[i] = 0;
                });
            auto weights = Tiling::weights(scores);
            Tiling::begin(out, weights);
            Tiling::add_rows(out, weights, s.stream.values[now]);
            Tiling::template wait<0>(out);
        }
        /* Past this, the next tile is here and no warp still reads this one. */
        Tiling::arrive();
    }

    float factors[2];
    UNROLL for (int part = 0; part < 2; part++) {
        const float total = warp_sum<4>(softmax.sum[part]);
        /* Dropout's scale goes in here, where it is not rounded to 16 bits. */
        factors[part] = mask.scale / total;
        if (stream.owns(part))
            op.log_sum_exp[head.statistics + stream.query(part)] =
                softmax.max[part] / LOG2_E + logf(total);
    }
    write(s.queries, out, factors, as<T>(op.out) + head.out, head.out_stride, place);
}

template <typename Tiling> void flash_forward(Gpu &gpu, const Attention &op) {
    launch_flash<Tiling, ForwardShared>(gpu, "attention", op, op, op.heads);
}
