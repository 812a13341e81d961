/* Plain attention, for any head size, precision and card. A warp takes one position. It meets the
 * others 32 at a time, first with a lane for each of them and then with a lane for each column. */
#include "kernels/cuda/attention.cuh"

namespace {

constexpr int THREADS = 128, POSITIONS = THREADS / WARP;

/* A warp's running sum of weighted rows, in shared memory. */
struct Accumulator {
    float *weights, *sums;
    int size;

    static size_t bytes(int64_t head_size, int count) {
        return sizeof(float) * static_cast<size_t>((WARP + head_size) * POSITIONS * count);
    }

    DEVICE Accumulator(int64_t head_size, int which) : size(static_cast<int>(head_size)) {
        weights = shared_memory<float>() + (WARP + head_size) * (which * POSITIONS + warp_index());
        sums = weights + WARP;
        for (int d = lane_index(); d < size; d += WARP) sums[d] = 0;
    }

    /* sums = sums x shrink + the sum of each lane's weight times its row */
    template <typename T>
    DEVICE void add(float shrink, float weight, const T *rows, int64_t stride, int count) const {
        weights[lane_index()] = weight;
        __syncwarp();
        for (int d = lane_index(); d < size; d += WARP) {
            float sum = 0;
            for (int i = 0; i < smaller(count, WARP); i++)
                sum += weights[i] * static_cast<float>(rows[i * stride + d]);
            sums[d] = sums[d] * shrink + sum;
        }
        __syncwarp();
    }

    template <typename T> DEVICE void write(T *to, float factor) const {
        for (int d = lane_index(); d < size; d += WARP) to[d] = static_cast<T>(sums[d] * factor);
    }
};

template <typename T> DEVICE float dot(const T *a, const T *b, int64_t count) {
    float sum = 0;
    for (int64_t i = 0; i < count; i++) sum += static_cast<float>(a[i]) * static_cast<float>(b[i]);
    return sum;
}

template <typename T>
DEVICE float score(const Attention &op, const Head<T> &h, int query, int key) {
    return dot(h.q + query * h.qkv_row, h.k + key * h.qkv_row, op.head_size) * h.scale;
}

/* Writes one query's output, and returns its log-sum-exp. */
template <typename T>
DEVICE float attend(const Attention &op, const Head<T> &h, int query, T *out) {
    const int visible = op.causal ? query + 1 : h.length;
    const Noise noise(op.dropout);
    const uint64_t row_key = noise.key(op.dropout, h.row + query, h.index);
    const Accumulator values(op.head_size, 0);
    float max = -FLT_MAX, sum = 0;
    for (int first = 0; first < visible; first += WARP) {
        const int key = first + lane_index();
        const float s = key < visible ? score(op, h, query, key) : -INFINITY;
        const float new_max = fmaxf(max, warp_max(s)), shrink = expf(max - new_max),
                    weight = expf(s - new_max);
        sum = sum * shrink + weight;
        max = new_max;
        values.add(shrink, weight * noise.factor(row_key, key), h.v + first * h.qkv_row, h.qkv_row,
                   visible - first);
    }
    sum = warp_sum(sum);
    values.write(out, 1 / sum);
    return max + logf(sum);
}

template <typename T> __global__ void __launch_bounds__(THREADS) forward(Attention op) {
    const Head<T> h(op, POSITIONS, true);
    const int query = h.first + warp_index();
    if (query >= h.length) return;
    const float log_sum_exp = attend(op, h, query, as<T>(op.out) + h.out_at + query * h.out_row);
    if (lane_index() == 0) op.log_sum_exp[h.statistics_at + query] = log_sum_exp;
}

template <typename T> __global__ void __launch_bounds__(WARP) decode(Attention op) {
    const Head<T> h(op, 1, false);
    attend(op, h, h.length - 1, as<T>(op.out) + h.out_at);
}

struct Weight {
    float dropped, d_product;
};

/* One attention weight after dropout, and the gradient of the product that it came from. */
template <typename T>
DEVICE Weight weight_at(const AttentionBackward &op, const Head<T> &h, int query, int key,
                        float expected) {
    const Attention &f = op.forward;
    const Noise noise(f.dropout);
    const float weight = expf(score(f, h, query, key) - f.log_sum_exp[h.statistics_at + query]);
    const float dropped = weight * noise.factor(noise.key(f.dropout, h.row + query, h.index), key);
    const float d_dropped =
        dot(as<T>(op.d_out) + h.out_at + query * h.out_row, h.v + key * h.qkv_row, f.head_size);
    return {dropped, (dropped * d_dropped - weight * expected) * h.scale};
}

template <typename T>
__global__ void __launch_bounds__(THREADS) backward_queries(AttentionBackward op) {
    const Attention &f = op.forward;
    const Head<T> h(f, POSITIONS, true);
    const int query = h.first + warp_index(), visible = f.causal ? query + 1 : h.length;
    if (query >= h.length) return;
    /* The mean gradient of a query's weights, under those weights, equals out . d_out. */
    const int64_t at = h.out_at + query * h.out_row;
    const float expected = dot<T>(as<T>(f.out) + at, as<T>(op.d_out) + at, f.head_size);
    if (lane_index() == 0) op.scratch[h.statistics_at + query] = expected;

    const Accumulator d_query(f.head_size, 0);
    for (int first = 0; first < visible; first += WARP) {
        const int key = first + lane_index();
        const Weight w = key < visible ? weight_at(op, h, query, key, expected) : Weight{};
        d_query.add(1, w.d_product, h.k + first * h.qkv_row, h.qkv_row, visible - first);
    }
    d_query.write(as<T>(op.d_qkv) + h.qkv_at + query * h.qkv_row, 1);
}

template <typename T>
__global__ void __launch_bounds__(THREADS) backward_keys(AttentionBackward op) {
    const Attention &f = op.forward;
    const Head<T> h(f, POSITIONS, false);
    const int key = h.first + warp_index();
    if (key >= h.length) return;
    const Accumulator d_key(f.head_size, 0), d_value(f.head_size, 1);
    for (int first = f.causal ? key : 0; first < h.length; first += WARP) {
        const int query = first + lane_index();
        const Weight w = query < h.length
                             ? weight_at(op, h, query, key, op.scratch[h.statistics_at + query])
                             : Weight{};
        d_key.add(1, w.d_product, h.q + first * h.qkv_row, h.qkv_row, h.length - first);
        d_value.add(1, w.dropped, as<T>(op.d_out) + h.out_at + first * h.out_row, h.out_row,
                    h.length - first);
    }
    T *d_qkv = as<T>(op.d_qkv) + h.qkv_at + key * h.qkv_row;
    d_key.write(d_qkv + h.out_row, 1);
    d_value.write(d_qkv + 2 * h.out_row, 1);
}

} // namespace

void cuda_attention_forward(Device *device, const Attention *op) {
    Gpu &gpu = gpu_of(device);
    if (flash_forward(gpu, *op)) return;
    with_element(gpu, [&](auto element) {
        launch(gpu, "attention", forward<decltype(element)>,
               {attention_blocks(*op, POSITIONS), THREADS, Accumulator::bytes(op->head_size, 1)},
               *op);
    });
}

void cuda_attention_backward(Device *device, const AttentionBackward *op) {
    Gpu &gpu = gpu_of(device);
    if (flash_backward(gpu, *op)) return;
    const Launch shape = {attention_blocks(op->forward, POSITIONS), THREADS,
                          Accumulator::bytes(op->forward.head_size, 2)};
    with_element(gpu, [&](auto element) {
        launch(gpu, "attention backward", backward_queries<decltype(element)>, shape, *op);
        launch(gpu, "attention backward", backward_keys<decltype(element)>, shape, *op);
    });
}

void cuda_attention_decode(Device *device, const AttentionDecode *op) {
    Gpu &gpu = gpu_of(device);
    /* With no offsets, the rows are one sequence; a longest of 1 gives each head one block. */
    const Attention whole = {op->length, 1,     1,  op->heads, op->head_size,
                             nullptr,    false, {}, op->qkv,   op->out};
    with_element(gpu, [&](auto element) {
        launch(gpu, "attention decoding", decode<decltype(element)>,
               {op->heads, WARP, Accumulator::bytes(op->head_size, 1)}, whole);
    });
}
