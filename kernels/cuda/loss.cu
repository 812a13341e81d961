#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

namespace {

constexpr int MAX_THREADS = 1024;

/* A block to a row: one pass with a running maximum for the loss, and one, from L2, that turns the
 * logits into their gradient. */
template <typename T, int V>
__global__ void __launch_bounds__(MAX_THREADS) cross_entropy(CrossEntropy op) {
    T *logits = as<T>(op.logits) + block_index() * op.stride;
    const int classes = static_cast<int>(op.classes), target = op.targets[block_index()];
    const int first = thread_index() * V, step = thread_count() * V;
    /* Read before the barriers below, after which another thread may overwrite it. */
    const float target_logit = static_cast<float>(logits[target]);

    float max = -FLT_MAX, sum = 0;
    for (int c = first; c < classes; c += step) {
        Values<V> x = load<V>(logits + c);
        float new_max = max;
        UNROLL for (int i = 0; i < V; i++) {
            if (c + i >= classes) x[i] = -INFINITY;
            new_max = fmaxf(new_max, x[i]);
        }
        sum *= fast_exp(max - new_max);
        max = new_max;
        UNROLL for (int i = 0; i < V; i++) sum += fast_exp(x[i] - max);
    }
    const float row_max = block_max(max, shared_memory<float>());
    sum = block_sum(sum * fast_exp(max - row_max), shared_memory<float>() + WARP);
    if (thread_index() == 0) op.losses[block_index()] = logf(sum) + (row_max - target_logit);
    if (!op.state) return;

    const float weight = op.weight * op.state->loss_scale, share = weight / sum;
    for (int64_t c = first; c < op.stride; c += step) {
        Values<V> x = load<V>(logits + c);
        UNROLL for (int i = 0; i < V; i++) x[i] =
            c + i < classes ? fast_exp(x[i] - row_max) * share - (c + i == target ? weight : 0) : 0;
        store(logits + c, x);
    }
}

constexpr int SUM_THREADS = 256;

__global__ void __launch_bounds__(SUM_THREADS) sum_values(Sum op) {
    double total = 0;
    for (int64_t i = thread_index(); i < op.count; i += SUM_THREADS) total += op.values[i];
    total = block_sum(total, shared_memory<double>());
    if (thread_index() == 0) *op.total += op.weight * total;
}

} // namespace

void cuda_cross_entropy(Device *device, const CrossEntropy *op) {
    Gpu &gpu = gpu_of(device);
    with_vector(gpu, op->stride, {op->logits}, [&](auto element, auto vector) {
        constexpr int V = decltype(vector)::value;
        /* Few rows are in flight when blocks are large, so those rows stay in L2. */
        const auto threads = static_cast<int>(
            smaller<int64_t>(divide_up(op->classes, int64_t{4} * WARP * V) * WARP, MAX_THREADS));
        launch(gpu, "cross-entropy", cross_entropy<decltype(element), V>,
               {op->rows, threads, sizeof(float[2 * WARP])}, *op);
    });
}

void cuda_sum(Device *device, const Sum *op) {
    launch(gpu_of(device), "sum", sum_values, {1, SUM_THREADS, sizeof(double[WARP])}, *op);
}
