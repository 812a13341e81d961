/* One pass over the gradient for its norm, and one that unscales, clips, updates and refreshes the
 * weights in the compute type. The host takes no part in the decision. */
#include "kernels/clip_and_scale.h"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

namespace {

constexpr int THREADS = 256, MAX_BLOCKS = 2048;

template <int V>
__global__ void __launch_bounds__(THREADS)
    sum_squares(const float *values, int64_t count, float *partials) {
    Values<V> sums = {};
    for (int64_t at = global_thread() * V; at < count; at += int64_t{gridDim.x} * THREADS * V) {
        const Values<V> g = load<V>(values + at);
        UNROLL for (int i = 0; i < V; i++) sums[i] += g[i] * g[i];
    }
    UNROLL for (int i = 1; i < V; i++) sums[0] += sums[i];
    const float total = block_sum(sums[0], shared_memory<float>());
    if (thread_index() == 0) partials[block_index()] = total;
}

__global__ void __launch_bounds__(THREADS)
    decide(ClipAndScale op, const float *partials, int64_t count) {
    const double squares = sum_of_partials(partials, count, shared_memory<double>());
    if (thread_index() == 0) decide_clip_and_scale(&op, squares);
}

__global__ void __launch_bounds__(THREADS)
    add_squares(double *total, const float *partials, int64_t count) {
    const double squares = sum_of_partials(partials, count, shared_memory<double>());
    if (thread_index() == 0) *total += squares;
}

/* Leaves sums of squares in the scratch, and returns their number. */
int64_t partial_squares(Gpu &gpu, const float *values, int64_t count) {
    const int64_t blocks = smaller<int64_t>(divide_up(count, int64_t{16} * THREADS), MAX_BLOCKS);
    const bool wide = count % 4 == 0 && aligned({values});
    if (blocks > 0)
        launch(gpu, "gradient norm", wide ? sum_squares<4> : sum_squares<1>,
               {blocks, THREADS, sizeof(float[WARP])}, values, count,
               static_cast<float *>(gpu.scratch));
    return blocks;
}

/* In float32, since most cards are slow at float64. */
struct Rates {
    float beta1, rest1, log_beta1, beta2, rest2, log_beta2, epsilon;
};

template <typename T, int V>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) adamw(AdamW op, Rates rates) {
    const int64_t at = global_thread() * V;
    if (at >= op.count || op.state->skipped) return;
    const Values<V> gradients = load<V>(op.gradients + at);
    const double lr = adamw_rate(&op);
    const float factor = op.state->gradient_factor,
                decay = static_cast<float>(1 - lr * op.weight_decay);

    /* 1 - beta^t, without the cancellation. */
    const auto t = static_cast<float>(adamw_updates(&op));
    const float step = static_cast<float>(lr) / -expm1f(t * rates.log_beta1),
                unbias = 1 / sqrtf(-expm1f(t * rates.log_beta2));
    Values<V> w = load<V>(op.weights + at), m = load<V>(op.first_moments + at),
              v = load<V>(op.second_moments + at);
    UNROLL for (int i = 0; i < V; i++) {
        const float g = gradients[i] * factor;
        m[i] = m[i] * rates.beta1 + g * rates.rest1;
        v[i] = v[i] * rates.beta2 + g * g * rates.rest2;
        w[i] = w[i] * decay - step * m[i] / (sqrtf(v[i]) * unbias + rates.epsilon);
    }
    store(op.weights + at, w);
    store(op.first_moments + at, m);
    store(op.second_moments + at, v);
    if (op.compute_weights) store(as<T>(op.compute_weights) + at, w);
}

template <typename T, int V> __global__ void __launch_bounds__(THREADS) cast(Cast op) {
    const int64_t at = global_thread() * V;
    if (at < op.count) store(as<T>(op.to) + at, load<V>(op.from + at));
}

} // namespace

void cuda_sum_squares(Device *device, const SumSquares *op) {
    Gpu &gpu = gpu_of(device);
    const int64_t blocks = partial_squares(gpu, op->values, op->count);
    if (blocks > 0)
        launch(gpu, "sum of squares", add_squares, {1, THREADS, sizeof(double[WARP])}, op->total,
               static_cast<const float *>(gpu.scratch), blocks);
}

void cuda_clip_and_scale(Device *device, const ClipAndScale *op) {
    Gpu &gpu = gpu_of(device);
    const int64_t blocks = partial_squares(gpu, op->gradients, op->count);
    launch(gpu, "step decision", decide, {1, THREADS, sizeof(double[WARP])}, *op,
           static_cast<const float *>(gpu.scratch), blocks);
}

void cuda_adamw(Device *device, const AdamW *op) {
    Gpu &gpu = gpu_of(device);
    const auto f = [](double x) { return static_cast<float>(x); };
    const Rates rates = {f(op->beta1),     f(1 - op->beta1),  f(log(op->beta1)), f(op->beta2),
                         f(1 - op->beta2), f(log(op->beta2)), f(op->epsilon)};
    with_vector(
        gpu, op->count,
        {op->gradients, op->weights, op->first_moments, op->second_moments, op->compute_weights},
        [&](auto element, auto vector) {
            constexpr int V = decltype(vector)::value;
            launch(gpu, "AdamW", adamw<decltype(element), V>,
                   {divide_up(op->count, int64_t{THREADS} * V), THREADS}, *op, rates);
        });
}

void cuda_cast(Device *device, const Cast *op) {
    Gpu &gpu = gpu_of(device);
    with_vector(gpu, op->count, {op->from, op->to}, [&](auto element, auto vector) {
        constexpr int V = decltype(vector)::value;
        launch(gpu, "cast", cast<decltype(element), V>,
               {divide_up(op->count, int64_t{THREADS} * V), THREADS}, *op);
    });
}
