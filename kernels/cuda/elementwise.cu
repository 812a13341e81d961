/* Operations that take each element alone. */
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

namespace {

constexpr int THREADS = 256;

template <typename T, int V> __global__ void __launch_bounds__(THREADS) gather_add(GatherAdd op) {
    const int64_t at = global_thread() * V, r = at / op.width;
    if (r >= op.rows) return;
    const int column = static_cast<int>(at % op.width);
    const int64_t from = op.from ? op.from[r] : r;
    Values<V> x = {};
    if (from >= 0) {
        const DropoutMask mask(op.dropout);
        const uint64_t key = mask.key(op.dropout, r, 0);
        x = load<V>(as<T>(op.in) + from * (op.width + op.in_gap) + column);
        UNROLL for (int i = 0; i < V; i++) x[i] *= mask.factor(key, column + i);
    }
    if (op.base) x += load<V>(as<T>(op.base) + at);
    store(as<T>(op.out) + at, x);
}

template <typename T, int V>
__global__ void __launch_bounds__(THREADS) swiglu_forward(SwigluForward op) {
    const int64_t at = global_thread() * V, r = at / op.width, gate_at = at + r * op.width;
    if (r >= op.rows) return;
    Values<V> x = load<V>(as<T>(op.gate_up) + gate_at);
    const Values<V> up = load<V>(as<T>(op.gate_up) + gate_at + op.width);
    UNROLL for (int i = 0; i < V; i++) x[i] *= logistic(x[i]) * up[i];
    store(as<T>(op.out) + at, x);
}

template <typename T, int V>
__global__ void __launch_bounds__(THREADS) swiglu_backward(SwigluBackward op) {
    const int64_t at = global_thread() * V, r = at / op.width, gate_at = at + r * op.width;
    if (r >= op.rows) return;
    const Values<V> x = load<V>(as<T>(op.gate_up) + gate_at),
                    up = load<V>(as<T>(op.gate_up) + gate_at + op.width),
                    d = load<V>(as<T>(op.d_out) + at);
    Values<V> d_gate, d_up;
    UNROLL for (int i = 0; i < V; i++) {
        const float s = logistic(x[i]);
        d_gate[i] = d[i] * s * (1 + x[i] * (1 - s)) * up[i];
        d_up[i] = d[i] * s * x[i];
    }
    store(as<T>(op.d_gate_up) + gate_at, d_gate);
    store(as<T>(op.d_gate_up) + gate_at + op.width, d_up);
}

template <typename T> __global__ void __launch_bounds__(THREADS) scale(Scale op) {
    const int64_t at = global_thread();
    if (at >= op.count) return;
    T *value = as<T>(op.values) + at;
    *value = static_cast<T>(static_cast<float>(*value) * op.factor);
}

} // namespace

void cuda_gather_add(Device *device, const GatherAdd *op) {
    Gpu &gpu = gpu_of(device);
    with_vector(gpu, op->width | op->in_gap, {op->in, op->base, op->out},
                [&](auto element, auto vector) {
                    constexpr int V = decltype(vector)::value;
                    launch(gpu, "gather-add", gather_add<decltype(element), V>,
                           {divide_up(op->rows * op->width, int64_t{THREADS} * V), THREADS}, *op);
                });
}

void cuda_swiglu_forward(Device *device, const SwigluForward *op) {
    Gpu &gpu = gpu_of(device);
    with_vector(gpu, op->width, {op->gate_up, op->out}, [&](auto element, auto vector) {
        constexpr int V = decltype(vector)::value;
        launch(gpu, "SwiGLU", swiglu_forward<decltype(element), V>,
               {divide_up(op->rows * op->width, int64_t{THREADS} * V), THREADS}, *op);
    });
}

void cuda_swiglu_backward(Device *device, const SwigluBackward *op) {
    Gpu &gpu = gpu_of(device);
    with_vector(gpu, op->width, {op->gate_up, op->d_out, op->d_gate_up},
                [&](auto element, auto vector) {
                    constexpr int V = decltype(vector)::value;
                    launch(gpu, "SwiGLU backward", swiglu_backward<decltype(element), V>,
                           {divide_up(op->rows * op->width, int64_t{THREADS} * V), THREADS}, *op);
                });
}

void cuda_scale(Device *device, const Scale *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto element) {
        launch(gpu, "scale", scale<decltype(element)>, {divide_up(op->count, THREADS), THREADS},
               *op);
    });
}
