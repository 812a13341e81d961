/* Dropout, the residual sum and LayerNorm in one kernel, a warp to a row. A lane reads back only
 * what it wrote, and finds it in cache. */
#include "kernels/cuda/columns.cuh"

namespace {

constexpr int THREADS = 128, ROWS = THREADS / WARP;

template <typename T, int V> __global__ void __launch_bounds__(THREADS) forward(NormForward op) {
    const int64_t r = block_index() * ROWS + warp_index(), row = r * op.width;
    if (r >= op.rows) return;
    const int width = static_cast<int>(op.width), first = lane_index() * V;
    const Noise noise(op.dropout);
    const uint64_t key = noise.key(op.dropout, r, 0);
    T *sum = as<T>(op.sum) + row;

    float total = 0, squares = 0;
    for (int c = first; c < width; c += WARP * V) {
        const Values<V> branch = load<V>(as<T>(op.branch) + row + c);
        Values<V> x = op.residual ? load<V>(as<T>(op.residual) + row + c) : Values<V>{};
        /* Rounded now, so that the statistics are those of what is stored. */
        UNROLL for (int i = 0; i < V; i++) {
            x[i] = static_cast<float>(static_cast<T>(x[i] + branch[i] * noise.factor(key, c + i)));
            total += x[i];
        }
        store(sum + c, x);
    }
    const float mean = warp_sum(total) / static_cast<float>(width);
    for (int c = first; c < width; c += WARP * V) {
        const Values<V> x = load<V>(sum + c);
        UNROLL for (int i = 0; i < V; i++) squares += (x[i] - mean) * (x[i] - mean);
    }
    const float scale = 1 / sqrtf(warp_sum(squares) / static_cast<float>(width) + op.epsilon);
    for (int c = first; c < width; c += WARP * V) {
        const Values<V> gain = load<V>(op.gain + c), bias = load<V>(op.bias + c);
        Values<V> x = load<V>(sum + c);
        UNROLL for (int i = 0; i < V; i++) x[i] = (x[i] - mean) * scale * gain[i] + bias[i];
        store(as<T>(op.out) + row + c, x);
    }
    if (lane_index() < 2) op.statistics[2 * r + lane_index()] = lane_index() == 0 ? mean : scale;
}

template <typename T, int V> __global__ void __launch_bounds__(THREADS) backward(NormBackward op) {
    const int64_t r = block_index() * ROWS + warp_index(), row = r * op.width;
    if (r >= op.rows) return;
    const int width = static_cast<int>(op.width), first = lane_index() * V;
    const Noise noise(op.dropout);
    const uint64_t key = noise.key(op.dropout, r, 0);
    const T *sum = as<T>(op.sum) + row, *d_out = as<T>(op.d_out) + row;
    const float mean = op.statistics[2 * r], scale = op.statistics[2 * r + 1];

    float average = 0, projection = 0;
    for (int c = first; c < width; c += WARP * V) {
        const Values<V> x = load<V>(sum + c), d = load<V>(d_out + c), gain = load<V>(op.gain + c);
        UNROLL for (int i = 0; i < V; i++) {
            average += d[i] * gain[i];
            projection += d[i] * gain[i] * ((x[i] - mean) * scale);
        }
    }
    average = warp_sum(average) / static_cast<float>(width);
    projection = warp_sum(projection) / static_cast<float>(width);
    for (int c = first; c < width; c += WARP * V) {
        const Values<V> x = load<V>(sum + c), d = load<V>(d_out + c), gain = load<V>(op.gain + c);
        Values<V> d_sum = op.d_sum ? load<V>(as<T>(op.d_sum) + row + c) : Values<V>{};
        UNROLL for (int i = 0; i < V; i++) d_sum[i] +=
            (d[i] * gain[i] - average - (x[i] - mean) * scale * projection) * scale;
        store(as<T>(op.d_residual) + row + c, d_sum);
        UNROLL for (int i = 0; i < V; i++) d_sum[i] *= noise.factor(key, c + i);
        store(as<T>(op.d_branch) + row + c, d_sum);
    }
}

} // namespace

void cuda_norm_forward(Device *device, const NormForward *op) {
    Gpu &gpu = gpu_of(device);
    with_vector(gpu, op->width, {op->residual, op->branch, op->gain, op->bias, op->sum, op->out},
                [&](auto element, auto vector) {
                    launch(gpu, "LayerNorm", forward<decltype(element), decltype(vector)::value>,
                           {divide_up(op->rows, ROWS), THREADS}, *op);
                });
}

void cuda_norm_backward(Device *device, const NormBackward *op) {
    Gpu &gpu = gpu_of(device);
    column_sums(gpu,
                {op->rows, op->width, op->d_out, op->d_bias, op->d_gain, op->sum, op->statistics});
    with_vector(
        gpu, op->width, {op->sum, op->gain, op->d_out, op->d_sum, op->d_residual, op->d_branch},
        [&](auto element, auto vector) {
            launch(gpu, "LayerNorm backward", backward<decltype(element), decltype(vector)::value>,
                   {divide_up(op->rows, ROWS), THREADS}, *op);
        });
}
