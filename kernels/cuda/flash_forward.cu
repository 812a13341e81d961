#include "kernels/cuda/flash.cuh"

namespace {

constexpr int KEYS = 64;

template <typename T, int D> struct Shared {
    Tile<T, BLOCK_ROWS, D> queries;
    Tile<T, KEYS, D> keys[2], values[2];
};

template <typename T, int D>
__global__ void __launch_bounds__(FLASH_THREADS) flash_forward_kernel(Attention op) {
    const Head<T> h(op, BLOCK_ROWS, true);
    if (h.first >= h.length) return;
    Shared<T, D> &s = *shared_memory<Shared<T, D>>();
    const int visible = op.causal ? smaller(h.first + BLOCK_ROWS, h.length) : h.length;
    const float to_base_2 = h.scale * LOG2_E;
    const Noise noise(op.dropout);

    s.queries.fetch(h.q, h.qkv_row, h.first, h.length);
    s.keys[0].fetch(h.k, h.qkv_row, 0, h.length);
    s.values[0].fetch(h.v, h.qkv_row, 0, h.length);
    uint64_t row_keys[2];
    UNROLL for (int part = 0; part < 2; part++) row_keys[part] =
        noise.key(op.dropout, h.row + smaller(h.first + Sums<D>::row(part), h.length - 1), h.index);

    /* A row's four lanes share its maximum, but keep their own parts of its sum until the end. */
    Sums<D> out = {};
    float max[2] = {-FLT_MAX, -FLT_MAX}, sum[2] = {};
    for (int first = 0, now = 0; first < visible; first += KEYS, now ^= 1) {
        /* Past this barrier, this tile has arrived and no warp still reads the other. */
        copy_wait();
        __syncthreads();
        if (first + KEYS < visible) {
            s.keys[now ^ 1].fetch(h.k, h.qkv_row, first + KEYS, h.length);
            s.values[now ^ 1].fetch(h.v, h.qkv_row, first + KEYS, h.length);
        }
        Sums<KEYS> weights = s.keys[now].dot_rows(s.queries.fragments());
        mask_keys(weights, op.causal, h.first, first, h.length);

        float largest[2] = {-FLT_MAX, -FLT_MAX}, shrink[2];
        each_element<KEYS>([&](int j, int e, int part, int) {
            largest[part] = fmaxf(largest[part], weights.at[j][e]);
        });
        UNROLL for (int part = 0; part < 2; part++) {
            const float new_max = fmaxf(max[part], warp_max<4>(largest[part]) * to_base_2);
            shrink[part] = fast_exp2(max[part] - new_max);
            sum[part] *= shrink[part];
            max[part] = new_max;
        }
        each_element<KEYS>([&](int j, int e, int part, int) {
            weights.at[j][e] = fast_exp2(weights.at[j][e] * to_base_2 - max[part]);
            sum[part] += weights.at[j][e];
        });
        if (noise.on)
            each_element<KEYS>([&](int j, int e, int part, int column) {
                if (!noise.keeps(row_keys[part], first + column)) weights.at[j][e] = 0;
            });
        each_element<D>([&](int j, int e, int part, int) { out.at[j][e] *= shrink[part]; });
        s.values[now].add_rows(out, weights);
    }

    float factors[2];
    UNROLL for (int part = 0; part < 2; part++) {
        const float total = warp_sum<4>(sum[part]);
        const int query = h.first + out.row(part);
        /* Dropout's scale goes in here, where it is not rounded to 16 bits. */
        factors[part] = noise.scale / total;
        if (query < h.length && lane_index() % 4 == 0)
            op.log_sum_exp[h.statistics_at + query] = max[part] / LOG2_E + logf(total);
    }
    s.queries.write(out, factors, as<T>(op.out) + h.out_at, h.out_row, h.first, h.length);
}

} // namespace

bool flash_forward(Gpu &gpu, const Attention &op) {
    return with_flash(gpu, op, {op.qkv, op.out}, [&](auto element, auto size) {
        using T = decltype(element);
        constexpr int D = decltype(size)::value;
        launch(gpu, "flash attention", flash_forward_kernel<T, D>,
               {attention_blocks(op, BLOCK_ROWS), FLASH_THREADS, sizeof(Shared<T, D>)}, op);
    });
}
