#include "kernels/cuda/column_sums.cuh"
#include "kernels/cuda/gate.cuh"
#include "kernels/cuda/matmul.cuh"

namespace {

constexpr int THREADS = 256;

/* Whatever the matmul's epilogue has not done, in one pass: the bias, then the activation. */
template <typename T, int V>
__global__ void __launch_bounds__(THREADS) bias_activate(LinearForward op) {
    const int64_t at = global_thread() * V;
    if (at >= op.rows * op.out_width) return;
    Values<V> x = load<V>(as<T>(op.linear ? op.linear : op.out) + at);
    if (op.bias) {
        x += load<V>(as<T>(op.bias) + at % op.out_width);
        if (op.linear) store(as<T>(op.linear) + at, x);
    }
    if (op.activation != ACTIVATION_NONE) {
        UNROLL for (int i = 0; i < V; i++) x[i] *= gate(op.activation, x[i]).value;
    }
    store(as<T>(op.out) + at, x);
}

/* Takes V elements of `d_in` back through the activation, and returns them. */
template <typename T, int V> struct GeluBackward {
    Activation activation;
    const T *linear;
    T *d_in;

    DEVICE Values<V> operator()(int64_t /*row*/, int64_t at) const {
        const Values<V> x = load<V>(linear + at);
        Values<V> d = load<V>(d_in + at);
        UNROLL for (int i = 0; i < V; i++) {
            const Gate g = gate(activation, x[i]);
            d[i] *= g.value + x[i] * g.slope;
        }
        store(d_in + at, d);
        return d;
    }
};

template <typename T, int V>
__global__ void __launch_bounds__(THREADS)
    activate_backward(GeluBackward<T, V> backward, int64_t count) {
    if (global_thread() * V < count) backward(0, global_thread() * V);
}

/* The bias's gradient comes out of the same pass. */
void activation_backward(Gpu &gpu, const LinearBackward &op) {
    const char *name = "GELU backward";
    const int64_t count = op.rows * op.in_width;
    gpu.begin_part(name, 3 * count);
    with_vector(gpu, op.in_width, {op.in_linear, op.d_in}, [&](auto element, auto vector) {
        using T = decltype(element);
        constexpr int V = decltype(vector)::value;
        const GeluBackward<T, V> backward = {op.in_activation, static_cast<const T *>(op.in_linear),
                                             static_cast<T *>(op.d_in)};
        if (op.d_in_bias)
            column_sums_of<V>(gpu, name, backward, op.rows, op.in_width, op.d_in_bias,
                              op.accumulate);
        else
            launch(gpu, name, activate_backward<T, V>,
                   {divide_up(count, int64_t{THREADS} * V), THREADS}, backward, count);
    });
}

} // namespace

void cuda_linear_forward(Device *device, const LinearForward *op) {
    Gpu &gpu = gpu_of(device);
    LinearForward rest = *op;
    const Operand in = {op->in, false, op->in_gap},
                  weight = {op->weight, op->layout == WEIGHT_OUT_IN};
    void *result = op->linear ? op->linear : op->out;
    rest.bias = multiply(gpu, {op->rows, op->out_width, op->in_width, in, weight, result, false,
                               op->bias, op->add, op->out_gap});
    if (!rest.bias && !rest.linear && rest.activation == ACTIVATION_NONE) return;
    const char *name = rest.activation == ACTIVATION_NONE ? "bias" : "GELU";
    gpu.begin_part(name, 2 * op->rows * op->out_width);
    with_vector(
        gpu, rest.out_width, {rest.bias, rest.linear, rest.out}, [&](auto element, auto vector) {
            constexpr int V = decltype(vector)::value;
            launch(gpu, name, bias_activate<decltype(element), V>,
                   {divide_up(rest.rows * rest.out_width, int64_t{THREADS} * V), THREADS}, rest);
        });
}

void cuda_linear_backward(Device *device, const LinearBackward *op) {
    Gpu &gpu = gpu_of(device);
    const bool in_out = op->layout == WEIGHT_IN_OUT;
    const Operand in = {op->in, in_out, op->in_gap}, d_out = {op->d_out, !in_out, op->out_gap};
    Matmul d_weight = in_out
                          ? Matmul{op->in_width, op->out_width, op->rows, in, d_out, op->d_weight}
                          : Matmul{op->out_width, op->in_width, op->rows, d_out, in, op->d_weight};
    d_weight.gradient = true;
    d_weight.add = op->accumulate;
    if (op->d_weight) multiply(gpu, d_weight);

    Matmul d_in = {op->rows,
                   op->in_width,
                   op->out_width,
                   {op->d_out, false, op->out_gap},
                   {op->weight, in_out},
                   op->d_in};
    d_in.add = op->add_to_d_in;
    d_in.c_gap = op->in_gap;
    if (op->d_in) multiply(gpu, d_in);

    if (op->in_activation != ACTIVATION_NONE) activation_backward(gpu, *op);
    if (!op->d_bias) return;
    gpu.begin_part("bias gradient", op->rows * op->out_width);
    column_sums(gpu, "bias gradient", op->d_out, op->rows, op->out_width, op->d_bias,
                op->accumulate);
}
