/* From tokens to a sentence's embedding: pooling, a dense layer's activation, and unit length. */
#include "kernels/cuda/gate.cuh"
#include "kernels/cuda/gpu.cuh"
#include "kernels/pooling.h"
#include "kernels/unit_length.h"

namespace {

constexpr int THREADS = 256;

template <typename T> DEVICE float element(const PoolRows &op, int64_t row, int64_t c) {
    return static_cast<float>(as<T>(op.in)[row * op.width + c]);
}

template <typename T>
DEVICE int64_t row_of_maximum(const PoolRows &op, const PooledRows &rows, int64_t c) {
    int64_t best = rows.first;
    float maximum = -INFINITY;
    for (int64_t r = rows.first; r < rows.end; r++) {
        const float x = element<T>(op, r, c);
        if (!replaces_maximum(x, maximum)) continue;
        maximum = x;
        best = r;
    }
    return best;
}

/* A thread for each element of the output, in both directions. */
template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) pool_forward(PoolRows op) {
    const int64_t s = global_thread() / op.width, c = global_thread() % op.width;
    if (s >= op.sequences) return;
    const PooledRows rows = pooled_rows(&op, s);
    float pooled = 0;
    if (op.mode == POOL_MAX) {
        pooled = element<T>(op, row_of_maximum<T>(op, rows, c), c);
    } else {
        for (int64_t r = rows.first; r < rows.end; r++)
            pooled += pooled_weight(&rows, r) * element<T>(op, r, c);
        pooled /= rows.divisor;
    }
    as<T>(op.out)[s * (op.width + op.out_gap) + c] = static_cast<T>(pooled);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) pool_backward(PoolRowsBackward op) {
    const PoolRows &f = op.forward;
    const int64_t s = global_thread() / f.width, c = global_thread() % f.width;
    if (s >= f.sequences) return;
    PooledRows rows = pooled_rows(&f, s);
    auto d = static_cast<float>(as<T>(op.d_out)[s * (f.width + f.out_gap) + c]);
    if (f.mode == POOL_MAX) {
        rows.first = row_of_maximum<T>(f, rows, c);
        rows.end = rows.first + 1;
    } else {
        d /= rows.divisor;
    }
    for (int64_t r = rows.first; r < rows.end; r++) {
        T *d_in = as<T>(op.d_in) + r * f.width + c;
        *d_in = static_cast<T>(static_cast<float>(*d_in) + pooled_weight(&rows, r) * d);
    }
}

struct Point {
    float value, slope;
};

DEVICE Point evaluate(Pointwise function, float x) {
    if (function == POINTWISE_RELU) return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
    if (function == POINTWISE_TANH) {
        const float y = tanhf(x);
        return {y, 1 - y * y};
    }
    const float s = logistic(x);
    if (function == POINTWISE_SIGMOID) return {s, s * (1 - s)};
    const Gate g =
        function == POINTWISE_GELU ? gate(ACTIVATION_GELU_EXACT, x) : Gate{s, s * (1 - s)};
    return {x * g.value, g.value + x * g.slope};
}

template <typename T>
__global__ void __launch_bounds__(THREADS) activate_forward(ActivateForward op) {
    const int64_t at = global_thread();
    if (at >= op.count) return;
    const Point point = evaluate(op.function, static_cast<float>(as<T>(op.in)[at]));
    as<T>(op.out)[at] = static_cast<T>(point.value);
}

template <typename T>
__global__ void __launch_bounds__(THREADS) activate_backward(ActivateBackward op) {
    const int64_t at = global_thread();
    if (at >= op.count) return;
    const Point point = evaluate(op.function, static_cast<float>(as<T>(op.in)[at]));
    T *d = as<T>(op.d_values) + at;
    *d = static_cast<T>(static_cast<float>(*d) * point.slope);
}

/* A warp for each row, in both directions. */
template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) unit_forward(UnitForward op) {
    if (global_warp() >= op.rows) return;
    const T *x = as<T>(op.in) + global_warp() * op.width;
    T *out = as<T>(op.out) + global_warp() * op.width;
    const float inverse = inverse_length(warp_dot(x, x, op.width));
    for (int c = lane_index(); c < op.width; c += WARP)
        out[c] = static_cast<T>(static_cast<float>(x[c]) * inverse);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) unit_backward(UnitBackward op) {
    if (global_warp() >= op.rows) return;
    const T *x = as<T>(op.in) + global_warp() * op.width;
    T *d = as<T>(op.d_values) + global_warp() * op.width;
    const float inverse = inverse_length(warp_dot(x, x, op.width));
    const float radial = radial_factor(warp_dot(x, d, op.width) * inverse, inverse);
    for (int c = lane_index(); c < op.width; c += WARP)
        d[c] = static_cast<T>((static_cast<float>(d[c]) + radial * static_cast<float>(x[c])) *
                              inverse);
}

Launch threads(int64_t count) {
    return {divide_up(count, THREADS), THREADS};
}

} // namespace

void cuda_pool_forward(Device *device, const PoolRows *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto type) {
        launch(gpu, "pooling", pool_forward<decltype(type)>, threads(op->sequences * op->width),
               *op);
    });
}

void cuda_pool_backward(Device *device, const PoolRowsBackward *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto type) {
        launch(gpu, "pooling backward", pool_backward<decltype(type)>,
               threads(op->forward.sequences * op->forward.width), *op);
    });
}

void cuda_activate_forward(Device *device, const ActivateForward *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto type) {
        launch(gpu, "activation", activate_forward<decltype(type)>, threads(op->count), *op);
    });
}

void cuda_activate_backward(Device *device, const ActivateBackward *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto type) {
        launch(gpu, "activation backward", activate_backward<decltype(type)>, threads(op->count),
               *op);
    });
}

void cuda_unit_forward(Device *device, const UnitForward *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto type) {
        launch(gpu, "unit length", unit_forward<decltype(type)>, threads(op->rows * WARP), *op);
    });
}

void cuda_unit_backward(Device *device, const UnitBackward *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto type) {
        launch(gpu, "unit length backward", unit_backward<decltype(type)>, threads(op->rows * WARP),
               *op);
    });
}
