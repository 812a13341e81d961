/* The losses on each sentence or pair. SentenceLoss is three kernels with a block for each
 * embedding. Each pair of its `factors` is 1 / length, and what turns the gap to the nearest
 * neighbour into its gradient. */
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"

namespace {

constexpr int THREADS = 128, WARPS = THREADS / WARP;

struct Shared {
    float sums[2][WARP];
    float similarities[WARPS];
    int candidates[WARPS];
};

template <typename T> DEVICE float element(const SentenceLoss &op, int64_t i, int c) {
    return static_cast<float>(as<T>(op.embeddings)[i % (2 * op.pairs) * op.width + c]);
}

DEVICE float unit(const SentenceLoss &op, int64_t i, int c) {
    return op.units[i * op.width + c];
}

template <typename T> __global__ void __launch_bounds__(THREADS) normalise(SentenceLoss op) {
    Shared &shared = *shared_memory<Shared>();
    const int64_t i = block_index();
    float squares = 0, differences = 0;
    for (int c = thread_index(); c < op.width; c += THREADS) {
        const float x = element<T>(op, i, c), difference = x - element<T>(op, i + op.pairs, c);
        squares += x * x;
        differences += difference * difference;
    }
    const float scale = 1 / fmaxf(sqrtf(block_sum(squares, shared.sums[0])), KOLEO_EPSILON);
    differences = block_sum(differences, shared.sums[1]);
    for (int c = thread_index(); c < op.width; c += THREADS)
        op.units[i * op.width + c] = element<T>(op, i, c) * scale;
    if (thread_index() > 0) return;
    op.factors[2 * i] = scale;
    if (i < op.pairs) op.alignment[i] = differences / static_cast<float>(op.width);
}

/* Each warp searches its own run of the side, so that the first of equals wins. */
DEVICE int find_nearest(const SentenceLoss &op, int i, Shared &shared) {
    const int pairs = static_cast<int>(op.pairs), run = (pairs + WARPS - 1) / WARPS;
    const int side = i / pairs * pairs, first = side + warp_index() * run;
    int nearest = i;
    float best = -INFINITY;
    for (int j = first; j < smaller(first + run, side + pairs); j++) {
        const float similarity =
            warp_dot(op.units + i * op.width, op.units + j * op.width, op.width);
        if (j == i || !(similarity > best)) continue;
        best = similarity;
        nearest = j;
    }
    if (lane_index() == 0) {
        shared.similarities[warp_index()] = best;
        shared.candidates[warp_index()] = nearest;
    }
    __syncthreads();
    int winner = 0;
    for (int w = 1; w < WARPS; w++)
        if (shared.similarities[w] > shared.similarities[winner]) winner = w;
    return shared.candidates[winner];
}

__global__ void __launch_bounds__(THREADS) measure_spread(SentenceLoss op) {
    Shared &shared = *shared_memory<Shared>();
    const int64_t i = block_index();
    const int nearest = find_nearest(op, static_cast<int>(i), shared);
    float squares = 0, unshifted = 0;
    for (int c = thread_index(); c < op.width; c += THREADS) {
        const float difference = unit(op, i, c) - unit(op, nearest, c);
        unshifted += difference * difference;
        squares += (difference + KOLEO_EPSILON) * (difference + KOLEO_EPSILON);
    }
    const float distance = sqrtf(block_sum(squares, shared.sums[0]));
    const bool apart = block_sum(unshifted, shared.sums[1]) > 0;
    if (thread_index() > 0) return;
    op.nearest[i] = nearest;
    op.spread[i] = op.pairs > 1 ? -logf(distance + KOLEO_EPSILON) : 0;
    op.factors[2 * i + 1] = apart ? -1 / (distance * (distance + KOLEO_EPSILON)) : 0;
}

/* Of the sum of the spreads, by unit vector i: its own, and those that it is nearest to. */
DEVICE float d_unit(const SentenceLoss &op, int64_t i, int c) {
    const int64_t first = i / op.pairs * op.pairs;
    float d = 0;
    for (int64_t j = first; j < first + op.pairs; j++) {
        if (j != i && op.nearest[j] != i) continue;
        const float gap = unit(op, j, c) - unit(op, op.nearest[j], c) + KOLEO_EPSILON;
        d += (j == i ? gap : -gap) * op.factors[2 * j + 1];
    }
    return d;
}

template <typename T> __global__ void __launch_bounds__(THREADS) differentiate(SentenceLoss op) {
    const int64_t i = block_index();
    float along = 0;
    for (int c = thread_index(); c < op.width; c += THREADS)
        along += d_unit(op, i, c) * unit(op, i, c);
    along = block_sum(along, shared_memory<Shared>()->sums[0]);
    const float spread = op.state->loss_scale * op.spread_weight * op.factors[2 * i];
    const float alignment =
        op.state->loss_scale * op.alignment_weight * 2 / static_cast<float>(op.width);
    for (int c = thread_index(); c < op.width; c += THREADS)
        as<T>(op.d_embeddings)[i * op.width + c] =
            static_cast<T>(spread * (d_unit(op, i, c) - along * unit(op, i, c)) +
                           alignment * (element<T>(op, i, c) - element<T>(op, i + op.pairs, c)));
}

template <typename T> __global__ void __launch_bounds__(THREADS) squared_error(SquaredError op) {
    const int64_t r = block_index();
    const auto width = static_cast<float>(op.width);
    const T *values = as<T>(op.values) + r * op.width,
            *targets = as<T>(op.targets) + r % op.target_rows * op.width;
    const float factor = op.state ? op.state->loss_scale * op.weight * 2 / width : 0;
    float squares = 0;
    for (int c = thread_index(); c < op.width; c += THREADS) {
        const float difference = static_cast<float>(values[c]) - static_cast<float>(targets[c]);
        squares += difference * difference;
        if (op.state) as<T>(op.d_values)[r * op.width + c] = static_cast<T>(factor * difference);
    }
    squares = block_sum(squares, shared_memory<float>());
    if (thread_index() == 0) op.losses[r] = squares / width;
}

} // namespace

void cuda_sentence_loss(Device *device, const SentenceLoss *op) {
    Gpu &gpu = gpu_of(device);
    const Launch shape = {2 * op->pairs, THREADS, sizeof(Shared)};
    with_element(gpu, [&](auto type) {
        using T = decltype(type);
        launch(gpu, "normalising embeddings", normalise<T>, shape, *op);
        launch(gpu, "nearest neighbours", measure_spread, shape, *op);
        if (op->state) launch(gpu, "embedding losses backward", differentiate<T>, shape, *op);
    });
}

void cuda_squared_error(Device *device, const SquaredError *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto type) {
        launch(gpu, "squared error", squared_error<decltype(type)>,
               {op->rows, THREADS, sizeof(float[WARP])}, *op);
    });
}
