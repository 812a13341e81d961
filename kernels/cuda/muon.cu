/* The host cannot know whether a step is skipped, so such a step iterates on zeros. */
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/muon.h"

#include <utility>

namespace {

constexpr int THREADS = 256, MAX_BLOCKS = 1024;

/* Nesterov's, from the new momentum. */
DEVICE float direction(const Muon &op, float g, float momentum) {
    return g + op.momentum * (momentum - g);
}

/* Leaves each block's sum of the direction's squares. */
__global__ void __launch_bounds__(THREADS) update_momenta(Muon op, float *partials) {
    const int64_t count = op.state->skipped ? 0 : op.rows * op.columns;
    const float factor = op.state->gradient_factor;
    float squares = 0;
    for (int64_t at = global_thread(); at < count; at += int64_t{gridDim.x} * THREADS) {
        const float g = op.matrices[0].gradients[at] * factor,
                    m = g + op.momentum * (op.matrices[0].momenta[at] - g);
        const float x = direction(op, g, m);
        op.matrices[0].momenta[at] = m;
        squares += x * x;
    }
    squares = block_sum(squares, shared_memory<float>());
    if (thread_index() == 0) partials[block_index()] = squares;
}

template <typename T>
__global__ void __launch_bounds__(THREADS) normalise(Muon op, const float *partials, T *x) {
    float squares = 0;
    for (int i = thread_index(); i < static_cast<int>(gridDim.x); i += THREADS)
        squares += partials[i];
    const float scale =
        1 / fmaxf(sqrtf(block_sum(squares, shared_memory<float>())), MUON_LEAST_NORM);
    const bool skipped = op.state->skipped;
    const float factor = op.state->gradient_factor;
    for (int64_t at = global_thread(); at < op.rows * op.columns;
         at += int64_t{gridDim.x} * THREADS)
        x[at] = static_cast<T>(skipped ? 0
                                       : direction(op, op.matrices[0].gradients[at] * factor,
                                                   op.matrices[0].momenta[at]) *
                                             scale);
}

/* From G G to a + b G + c G G. */
template <typename T>
__global__ void __launch_bounds__(THREADS) finish_factor(int64_t side, const T *gram, T *factor) {
    const int64_t at = global_thread();
    if (at >= side * side) return;
    factor[at] =
        static_cast<T>(MUON_C * static_cast<float>(factor[at]) +
                       MUON_B * static_cast<float>(gram[at]) + (at % (side + 1) == 0 ? MUON_A : 0));
}

template <typename T>
__global__ void __launch_bounds__(THREADS) update_weights(Muon op, const T *x) {
    const int64_t at = global_thread();
    if (at >= op.rows * op.columns || op.state->skipped) return;
    const float weight = op.matrices[0].weights[at] * muon_decay(&op) -
                         muon_step(&op, op.matrices) * static_cast<float>(x[at]);
    op.matrices[0].weights[at] = weight;
    if (op.matrices[0].compute_weights)
        as<T>(op.matrices[0].compute_weights)[at] = static_cast<T>(weight);
}

template <typename T> void update(Gpu &gpu, const Muon &op) {
    const int64_t count = op.rows * op.columns, side = muon_side(op.rows, op.columns);
    const bool tall = op.rows > op.columns;
    T *x = static_cast<T *>(op.scratch), *next = x + muon_padded(count);
    T *gram = next + muon_padded(count), *factor = gram + muon_padded(side * side);
    auto *partials = static_cast<float *>(gpu.scratch);
    const Launch strided = {smaller<int64_t>(divide_up(count, int64_t{4} * THREADS), MAX_BLOCKS),
                            THREADS, sizeof(float[WARP])};

    launch(gpu, "Muon's momentum", update_momenta, strided, op, partials);
    launch(gpu, "Muon's norm", normalise<T>, strided, op, partials, x);
    for (int round = 0; round < MUON_ROUNDS; round++) {
        multiply(gpu, {side, side, count / side, {x, tall}, {x, !tall}, gram});
        multiply(gpu, {side, side, side, {gram, false}, {gram, false}, factor});
        launch(gpu, "Muon's factor", finish_factor<T>, {divide_up(side * side, THREADS), THREADS},
               side, gram, factor);
        const Operand left = {tall ? x : factor, false}, right = {tall ? factor : x, false};
        multiply(gpu, {op.rows, op.columns, side, left, right, next});
        std::swap(x, next);
    }
    launch(gpu, "Muon's step", update_weights<T>, {divide_up(count, THREADS), THREADS}, op, x);
}

} // namespace

void cuda_muon(Device *device, const Muon *op) {
    Gpu &gpu = gpu_of(device);
    Muon one = *op;
    for (int i = 0; i < op->count; i++) {
        one.matrices[0] = op->matrices[i];
        with_element(gpu, [&](auto element) { update<decltype(element)>(gpu, one); });
    }
}
