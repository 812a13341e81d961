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

    /* sums = sums x rescale + the sum of each lane's weight times its row */
    template <typename T>
    DEVICE void add(float rescale, float weight, const T *rows, int64_t stride, int count) const {
        weights[lane_index()] = weight;
        __syncwarp();
        for (int d = lane_index(); d < size; d += WARP) {
            float sum = 0;
            for (int i = 0; i < smaller(count, WARP); i++)
                sum += weights[i] * static_cast<float>(rows[i * stride + d]);
            sums[d] = sums[d] * rescale + sum;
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

/* One query head of one sequence. */
template <typename T> struct View {
    const Attention &op;
    const Place place;
    const Head at = {op, place.row, place.head};
    const DropoutMask mask{op.dropout};

    DEVICE const T *q(int position) const {
        return as<T>(op.q) + at.q + position * op.q_stride;
    }
    DEVICE const T *k(int position) const {
        return as<T>(op.k) + at.kv + position * op.kv_stride;
    }
    DEVICE const T *v(int position) const {
        return as<T>(op.v) + at.kv + position * op.kv_stride;
    }
    DEVICE int64_t out_at(int position) const {
        return at.out + position * at.out_stride;
    }
    DEVICE float score(int query, int key) const {
        return dot(q(query), k(key), op.head_size) * score_scale(op);
    }
    DEVICE uint64_t dropout_key(int query) const {
        return mask.key(op.dropout, place.row + query, place.head);
    }
};

/* Writes one query's output, and returns its log-sum-exp. */
template <typename T> DEVICE float attend(const View<T> &h, int query) {
    const int visible = h.op.causal ? query + 1 : h.place.length;
    const uint64_t row_key = h.dropout_key(query);
    const Accumulator values(h.op.head_size, 0);
    float max = -FLT_MAX, sum = 0;
    for (int first = 0; first < visible; first += WARP) {
        const int key = first + lane_index();
        const float s = key < visible ? h.score(query, key) : -INFINITY;
        const float new_max = fmaxf(max, warp_max(s)), rescale = expf(max - new_max),
                    weight = expf(s - new_max);
        sum = sum * rescale + weight;
        max = new_max;
        values.add(rescale, weight * h.mask.factor(row_key, key), h.v(first), h.op.kv_stride,
                   visible - first);
    }
    sum = warp_sum(sum);
    values.write(as<T>(h.op.out) + h.out_at(query), 1 / sum);
    return max + logf(sum);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) forward(Attention op) {
    const View<T> h = {op, block_place(op, POSITIONS, op.heads, true)};
    const int query = h.place.first + warp_index();
    if (query >= h.place.length) return;
    const float log_sum_exp = attend(h, query);
    if (lane_index() == 0) op.log_sum_exp[h.at.statistics + query] = log_sum_exp;
}

/* A block to a head. */
template <typename T> __global__ void __launch_bounds__(WARP) decode(Attention op) {
    attend(View<T>{op, {0, static_cast<int>(op.rows), static_cast<int>(block_index()), 0}}, 0);
}

struct Weight {
    float dropped, d_dot;
};

/* One attention weight after dropout, and the gradient of the dot product that it came from. */
template <typename T>
DEVICE Weight weight_at(const AttentionBackward &op, const View<T> &h, int query, int key,
                        float expected) {
    const Attention &f = op.forward;
    const float weight = expf(h.score(query, key) - f.log_sum_exp[h.at.statistics + query]);
    const float dropped = weight * h.mask.factor(h.dropout_key(query), key);
    const float d_dropped = dot(as<T>(op.d_out) + h.out_at(query), h.v(key), f.head_size);
    return {dropped, (dropped * d_dropped - weight * expected) * score_scale(f)};
}

template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) backward_queries(AttentionBackward op) {
    const Attention &f = op.forward;
    const View<T> h = {f, block_place(f, POSITIONS, f.heads, true)};
    const int query = h.place.first + warp_index(), visible = f.causal ? query + 1 : h.place.length;
    if (query >= h.place.length) return;
    /* The mean gradient of a query's weights, under those weights, equals out . d_out. */
    const int64_t at = h.out_at(query);
    const float expected = dot<T>(as<T>(f.out) + at, as<T>(op.d_out) + at, f.head_size);
    if (lane_index() == 0) op.scratch[h.at.statistics + query] = expected;

    const Accumulator d_query(f.head_size, 0);
    for (int first = 0; first < visible; first += WARP) {
        const int key = first + lane_index();
        const Weight w = key < visible ? weight_at(op, h, query, key, expected) : Weight{};
        d_query.add(1, w.d_dot, h.k(first), f.kv_stride, visible - first);
    }
    d_query.write(as<T>(op.d_q) + h.at.q + query * f.q_stride, 1);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) backward_keys(AttentionBackward op) {
    const Attention &f = op.forward;
    const Place place = block_place(f, POSITIONS, f.kv_heads, false);
    const int key = place.first + warp_index(), length = place.length,
              sharing = Head::heads_per_kv(f);
    if (key >= length) return;
    const Accumulator d_key(f.head_size, 0), d_value(f.head_size, 1);
    for (int head = place.head * sharing; head < (place.head + 1) * sharing; head++) {
        const View<T> h = {f, {place.row, length, head, place.first}};
        for (int first = f.causal ? key : 0; first < length; first += WARP) {
            const int query = first + lane_index();
            const Weight w = query < length
                                 ? weight_at(op, h, query, key, op.scratch[h.at.statistics + query])
                                 : Weight{};
            d_key.add(1, w.d_dot, h.q(first), f.q_stride, length - first);
            d_value.add(1, w.dropped, as<T>(op.d_out) + h.out_at(first), h.at.out_stride,
                        length - first);
        }
    }
    const int64_t at = Head(f, place.row + key, place.head * sharing).kv;
    d_key.write(as<T>(op.d_k) + at, 1);
    d_value.write(as<T>(op.d_v) + at, 1);
}

void launch_forward(Gpu &gpu, const Attention &op) {
    with_element(gpu, [&](auto element) {
        launch(gpu, "attention", forward<decltype(element)>,
               {attention_blocks(op, POSITIONS, op.heads), THREADS,
                Accumulator::bytes(op.head_size, 1)},
               op);
    });
}

void launch_backward(Gpu &gpu, const AttentionBackward &op) {
    const Attention &f = op.forward;
    const size_t shared = Accumulator::bytes(f.head_size, 2);
    with_element(gpu, [&](auto element) {
        launch(gpu, "attention backward", backward_queries<decltype(element)>,
               {attention_blocks(f, POSITIONS, f.heads), THREADS, shared}, op);
        launch(gpu, "attention backward", backward_keys<decltype(element)>,
               {attention_blocks(f, POSITIONS, f.kv_heads), THREADS, shared}, op);
    });
}

} // namespace

const AttentionKernels *plain_attention() {
    static constexpr AttentionKernels kernels = {launch_forward, launch_backward};
    return &kernels;
}

void cuda_attention_decode(Device *device, const AttentionDecode *op) {
    Gpu &gpu = gpu_of(device);
    Attention whole = {};
    whole.rows = op->length;
    whole.heads = op->heads;
    whole.kv_heads = op->kv_heads;
    whole.head_size = op->head_size;
    whole.q = op->q;
    whole.k = op->k;
    whole.v = op->v;
    whole.kv_stride = op->kv_stride;
    whole.out = op->out;
    with_element(gpu, [&](auto element) {
        launch(gpu, "attention decoding", decode<decltype(element)>,
               {op->heads, WARP, Accumulator::bytes(op->head_size, 1)}, whole);
    });
}
