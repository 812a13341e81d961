/* Two kernels, one for the queries and one for the keys and values. Each computes the weights
 * again, which costs seven products rather than five, but no gradient is summed by atomics. */
#include "kernels/cuda/flash.cuh"

namespace {

/* The positions in a streamed tile: fewer for wide heads, whose sums fill the registers. */
template <int D> constexpr int STREAMED = D > 64 ? 32 : 64;

template <typename T, int D> struct QueryShared {
    Tile<T, BLOCK_ROWS, D> queries, d_out;
    Tile<T, STREAMED<D>, D> keys[2], values[2];
};

/* The mean gradient of a query's weights, under those weights, equals out . d_out. */
template <typename T, int D>
DEVICE float expected_gradient(const AttentionBackward &op, int64_t at) {
    float sum = 0;
    UNROLL for (int first = 0; first < D; first += 32) {
        const int c = first + lane_index() % 4 * 8;
        const Values<8> out = load<8>(as<T>(op.forward.out) + at + c),
                        d_out = load<8>(as<T>(op.d_out) + at + c);
        UNROLL for (int i = 0; i < 8; i++) sum += out[i] * d_out[i];
    }
    return warp_sum<4>(sum);
}

template <typename T, int D>
__global__ void __launch_bounds__(FLASH_THREADS) flash_queries_kernel(AttentionBackward op) {
    constexpr int N = STREAMED<D>;
    const Attention &f = op.forward;
    const Head<T> h(f, BLOCK_ROWS, true);
    if (h.first >= h.length) return;
    QueryShared<T, D> &s = *shared_memory<QueryShared<T, D>>();
    const int visible = f.causal ? smaller(h.first + BLOCK_ROWS, h.length) : h.length;
    const float to_base_2 = h.scale * LOG2_E;
    const Noise noise(f.dropout);

    s.queries.fetch(h.q, h.qkv_row, h.first, h.length);
    s.d_out.fetch(as<T>(op.d_out) + h.out_at, h.out_row, h.first, h.length);
    s.keys[0].fetch(h.k, h.qkv_row, 0, h.length);
    s.values[0].fetch(h.v, h.qkv_row, 0, h.length);
    uint64_t row_keys[2];
    float log_sum[2], expected[2];
    UNROLL for (int part = 0; part < 2; part++) {
        /* Rows past the end borrow the last one's numbers, and are never written. */
        const int own = h.first + Sums<D>::row(part), query = smaller(own, h.length - 1);
        row_keys[part] = noise.key(f.dropout, h.row + query, h.index);
        log_sum[part] = f.log_sum_exp[h.statistics_at + query] * LOG2_E;
        expected[part] = expected_gradient<T, D>(op, h.out_at + query * h.out_row);
        if (own == query && lane_index() % 4 == 0)
            op.scratch[h.statistics_at + query] = expected[part];
    }

    Sums<D> d_queries = {};
    for (int first = 0, now = 0; first < visible; first += N, now ^= 1) {
        copy_wait();
        __syncthreads();
        if (first + N < visible) {
            s.keys[now ^ 1].fetch(h.k, h.qkv_row, first + N, h.length);
            s.values[now ^ 1].fetch(h.v, h.qkv_row, first + N, h.length);
        }
        Sums<N> scores = s.keys[now].dot_rows(s.queries.fragments());
        Sums<N> d = s.values[now].dot_rows(s.d_out.fragments());
        mask_keys(scores, f.causal, h.first, first, h.length);
        if (noise.on)
            each_element<N>([&](int j, int e, int part, int column) {
                d.at[j][e] *= noise.factor(row_keys[part], first + column);
            });
        each_element<N>([&](int j, int e, int part, int) {
            d.at[j][e] = fast_exp2(scores.at[j][e] * to_base_2 - log_sum[part]) *
                         (d.at[j][e] - expected[part]);
        });
        s.keys[now].add_rows(d_queries, d);
    }
    s.queries.write(d_queries, {h.scale, h.scale}, as<T>(op.d_qkv) + h.qkv_at, h.qkv_row, h.first,
                    h.length);
}

/* A streamed tile of queries, with what each needs from the passes before. */
template <typename T, int D> struct Queries {
    static constexpr int N = STREAMED<D>;
    Tile<T, N, D> queries, d_out;
    uint64_t row_keys[N];
    float log_sum[N], expected[N];

    DEVICE void fetch(const AttentionBackward &op, const Head<T> &h, const Noise &noise,
                      int first) {
        queries.fetch(h.q, h.qkv_row, first, h.length);
        d_out.fetch(as<T>(op.d_out) + h.out_at, h.out_row, first, h.length);
        const int i = thread_index(), query = smaller(first + i, h.length - 1);
        if (i >= N) return;
        row_keys[i] = noise.key(op.forward.dropout, h.row + query, h.index);
        /* Infinity gives the queries past the end no weight. */
        log_sum[i] = first + i < h.length ? op.forward.log_sum_exp[h.statistics_at + query] * LOG2_E
                                          : INFINITY;
        expected[i] = op.scratch[h.statistics_at + query];
    }
};

template <typename T, int D> struct KeyShared {
    Tile<T, BLOCK_ROWS, D> keys, values;
    Queries<T, D> streamed[2];
};

/* Here a tile of weights is [keys, queries]. */
template <typename T, int D>
__global__ void __launch_bounds__(FLASH_THREADS) flash_keys_kernel(AttentionBackward op) {
    constexpr int N = STREAMED<D>;
    const Attention &f = op.forward;
    const Head<T> h(f, BLOCK_ROWS, false);
    if (h.first >= h.length) return;
    KeyShared<T, D> &s = *shared_memory<KeyShared<T, D>>();
    const int earliest = f.causal ? h.first : 0;
    const float to_base_2 = h.scale * LOG2_E;
    const Noise noise(f.dropout);

    s.keys.fetch(h.k, h.qkv_row, h.first, h.length);
    s.values.fetch(h.v, h.qkv_row, h.first, h.length);
    s.streamed[0].fetch(op, h, noise, earliest);

    Sums<D> d_keys = {}, d_values = {};
    for (int first = earliest, now = 0; first < h.length; first += N, now ^= 1) {
        copy_wait();
        __syncthreads();
        if (first + N < h.length) s.streamed[now ^ 1].fetch(op, h, noise, first + N);
        const Queries<T, D> &tile = s.streamed[now];
        Sums<N> weights = tile.queries.dot_rows(s.keys.fragments());
        Sums<N> d = tile.d_out.dot_rows(s.values.fragments());
        if (f.causal && first < h.first + BLOCK_ROWS)
            each_element<N>([&](int j, int e, int part, int column) {
                if (h.first + weights.row(part) > first + column) weights.at[j][e] = -INFINITY;
            });
        each_element<N>([&](int j, int e, int part, int column) {
            const float weight = fast_exp2(weights.at[j][e] * to_base_2 - tile.log_sum[column]);
            const bool kept =
                !noise.on || noise.keeps(tile.row_keys[column], h.first + weights.row(part));
            d.at[j][e] = weight * ((kept ? d.at[j][e] * noise.scale : 0) - tile.expected[column]);
            weights.at[j][e] = kept ? weight : 0;
        });
        tile.d_out.add_rows(d_values, weights);
        tile.queries.add_rows(d_keys, d);
    }
    T *d_qkv = as<T>(op.d_qkv) + h.qkv_at;
    s.keys.write(d_keys, {h.scale, h.scale}, d_qkv + h.out_row, h.qkv_row, h.first, h.length);
    s.values.write(d_values, {noise.scale, noise.scale}, d_qkv + 2 * h.out_row, h.qkv_row, h.first,
                   h.length);
}

} // namespace

bool flash_backward(Gpu &gpu, const AttentionBackward &op) {
    const Attention &f = op.forward;
    return with_flash(gpu, f, {f.qkv, f.out, op.d_out, op.d_qkv}, [&](auto element, auto size) {
        using T = decltype(element);
        constexpr int D = decltype(size)::value;
        const int64_t blocks = attention_blocks(f, BLOCK_ROWS);
        launch(gpu, "flash attention backward", flash_queries_kernel<T, D>,
               {blocks, FLASH_THREADS, sizeof(QueryShared<T, D>)}, op);
        launch(gpu, "flash attention backward", flash_keys_kernel<T, D>,
               {blocks, FLASH_THREADS, sizeof(KeyShared<T, D>)}, op);
    });
}
