#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/product.cuh"

namespace {

constexpr int THREADS = 256;

/* GELU is x times a gate. */
struct Gate {
    float value, slope;
};

DEVICE Gate gate(Activation activation, float x) {
    if (activation == ACTIVATION_GELU_EXACT)
        return {0.5F * erfcf(x * -0.70710678119F), 0.3989422804F * fast_exp(-0.5F * x * x)};
    /* (1 + tanh(u)) / 2 is the logistic function of 2u, and a is 2 sqrt(2 / pi). */
    constexpr float a = 1.5957691216F, b = a * 0.044715F;
    const float value = fast_reciprocal(1 + fast_exp(-x * (a + b * x * x)));
    return {value, value * (1 - value) * (a + 3 * b * x * x)};
}

/* Whatever the product's epilogue has not done, in one pass: the bias, then the activation. */
template <typename T, int V>
__global__ void __launch_bounds__(THREADS) bias_activate(LinearForward op) {
    const int64_t at = global_thread() * V;
    if (at >= op.rows * op.out_width) return;
    Values<V> x = load<V>(as<T>(op.linear ? op.linear : op.out) + at);
    if (op.bias) {
        const Values<V> bias = load<V>(as<T>(op.bias) + at % op.out_width);
        UNROLL for (int i = 0; i < V; i++) x[i] += bias[i];
        if (op.linear) store(as<T>(op.linear) + at, x);
    }
    if (op.activation != ACTIVATION_NONE) {
        UNROLL for (int i = 0; i < V; i++) x[i] *= gate(op.activation, x[i]).value;
    }
    store(as<T>(op.out) + at, x);
}

template <typename T, int V>
__global__ void __launch_bounds__(THREADS) activate_backward(LinearBackward op) {
    const int64_t at = global_thread() * V;
    if (at >= op.rows * op.in_width) return;
    const Values<V> x = load<V>(as<T>(op.in_linear) + at);
    Values<V> d = load<V>(as<T>(op.d_in) + at);
    UNROLL for (int i = 0; i < V; i++) {
        const Gate g = gate(op.in_activation, x[i]);
        d[i] *= g.value + x[i] * g.slope;
    }
    store(as<T>(op.d_in) + at, d);
}

} // namespace

void cuda_linear_forward(Device *device, const LinearForward *op) {
    Gpu &gpu = gpu_of(device);
    LinearForward rest = *op;
    rest.bias = multiply(gpu, {op->rows,
                               op->out_width,
                               op->in_width,
                               {op->in, false},
                               {op->weight, op->layout == WEIGHT_OUT_IN},
                               op->linear ? op->linear : op->out,
                               false,
                               op->bias});
    if (!rest.bias && !rest.linear && rest.activation == ACTIVATION_NONE) return;
    with_vector(
        gpu, rest.out_width, {rest.bias, rest.linear, rest.out}, [&](auto element, auto vector) {
            constexpr int V = decltype(vector)::value;
            launch(gpu, "bias and activation", bias_activate<decltype(element), V>,
                   {divide_up(rest.rows * rest.out_width, int64_t{THREADS} * V), THREADS}, rest);
        });
}

void cuda_linear_backward(Device *device, const LinearBackward *op) {
    Gpu &gpu = gpu_of(device);
    const bool in_out = op->layout == WEIGHT_IN_OUT;
    if (op->d_bias) column_sums(gpu, {op->rows, op->out_width, op->d_out, op->d_bias});
    if (in_out)
        multiply(gpu, {op->in_width,
                       op->out_width,
                       op->rows,
                       {op->in, true},
                       {op->d_out, false},
                       op->d_weight,
                       true});
    else
        multiply(gpu, {op->out_width,
                       op->in_width,
                       op->rows,
                       {op->d_out, true},
                       {op->in, false},
                       op->d_weight,
                       true});
    multiply(gpu, {op->rows,
                   op->in_width,
                   op->out_width,
                   {op->d_out, false},
                   {op->weight, in_out},
                   op->d_in});
    if (op->in_activation == ACTIVATION_NONE) return;
    with_vector(gpu, op->in_width, {op->in_linear, op->d_in}, [&](auto element, auto vector) {
        constexpr int V = decltype(vector)::value;
        launch(gpu, "activation backward", activate_backward<decltype(element), V>,
               {divide_up(op->rows * op->in_width, int64_t{THREADS} * V), THREADS}, *op);
    });
}
