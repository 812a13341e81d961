/* Every launch takes a whole batch: a kernel's blockIdx.y is the matrix. The host cannot know
 * whether a step is skipped, so such a step iterates on zeros. */
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/muon.h"

#include <utility>

namespace {

constexpr int THREADS = 256, MAX_BLOCKS = 1024, TILE = WARP;
/* A smaller strip would have fewer of cuBLAS's 128 x 128 tiles than half a large card has SMs. */
constexpr int64_t LEAST_STRIP = 1024, MOST_STRIPS = 8, STRIP_UNIT = 128;

static_assert(sizeof(float[MUON_MOST_MATRICES][MAX_BLOCKS]) <= SCRATCH_BYTES);

/* This block's matrix, among those of `count` elements that lie in scratch. */
template <typename T> DEVICE T *own(T *matrices, int64_t count) {
    return matrices + blockIdx.y * muon_padded(count);
}

/* Nesterov's, from the new momentum. */
DEVICE float direction(const Muon &op, float g, float momentum) {
    return g + op.momentum * (momentum - g);
}

/* Leaves each block's sum of the direction's squares. */
__global__ void __launch_bounds__(THREADS) update_momenta(Muon op, float *partials) {
    const MuonMatrix matrix = op.matrices[blockIdx.y];
    const int64_t count = op.state->skipped ? 0 : op.rows * op.columns;
    const float factor = op.state->gradient_factor;
    float squares = 0;
    for (int64_t at = global_thread(); at < count; at += int64_t{gridDim.x} * THREADS) {
        const float g = matrix.gradients[at] * factor,
                    m = g + op.momentum * (matrix.momenta[at] - g);
        const float x = direction(op, g, m);
        matrix.momenta[at] = m;
        squares += x * x;
    }
    squares = block_sum(squares, shared_memory<float>());
    if (thread_index() == 0) own(partials, MAX_BLOCKS)[block_index()] = squares;
}

template <typename T>
__global__ void __launch_bounds__(THREADS) normalise(Muon op, const float *partials, T *x) {
    const MuonMatrix matrix = op.matrices[blockIdx.y];
    const int64_t count = op.rows * op.columns;
    float squares = 0;
    for (int i = thread_index(); i < static_cast<int>(gridDim.x); i += THREADS)
        squares += own(partials, MAX_BLOCKS)[i];
    const float scale =
        1 / fmaxf(sqrtf(block_sum(squares, shared_memory<float>())), MUON_LEAST_NORM);
    const bool skipped = op.state->skipped;
    const float factor = op.state->gradient_factor;
    for (int64_t at = global_thread(); at < count; at += int64_t{gridDim.x} * THREADS)
        own(x, count)[at] = static_cast<T>(
            skipped ? 0 : direction(op, matrix.gradients[at] * factor, matrix.momenta[at]) * scale);
}

/* Completes a symmetric matrix from its tiles on and above the diagonal. Given G as `gram`, it also
 * turns G G into a + b G + c G G. */
template <typename T>
__global__ void __launch_bounds__(THREADS) mirror(int64_t side, T *squares, const T *gram) {
    auto *tile = shared_memory<float[TILE + 1]>();
    const int64_t across = divide_up(side, TILE), top = block_index() / across * TILE,
                  left = block_index() % across * TILE;
    if (left < top) return;
    T *square = own(squares, side * side);
    for (int i = warp_index(); i < TILE; i += THREADS / WARP) {
        const int64_t row = top + i, column = left + lane_index(), at = row * side + column;
        if (row >= side || column >= side) continue;
        float value = static_cast<float>(square[at]);
        if (gram) {
            value = MUON_C * value + MUON_B * static_cast<float>(own(gram, side * side)[at]) +
                    (row == column ? MUON_A : 0);
            square[at] = static_cast<T>(value);
        }
        tile[i][lane_index()] = value;
    }
    if (left == top) return;
    __syncthreads();
    for (int i = warp_index(); i < TILE && left + i < side; i += THREADS / WARP)
        square[(left + i) * side + top + lane_index()] = static_cast<T>(tile[lane_index()][i]);
}

template <typename T>
__global__ void __launch_bounds__(THREADS) update_weights(Muon op, const T *x) {
    const MuonMatrix matrix = op.matrices[blockIdx.y];
    const int64_t at = global_thread(), count = op.rows * op.columns;
    if (at >= count || op.state->skipped) return;
    const float weight = matrix.weights[at] * muon_decay(&op) -
                         muon_step(&op, &matrix) * static_cast<float>(own(x, count)[at]);
    matrix.weights[at] = weight;
    if (matrix.compute_weights) as<T>(matrix.compute_weights)[at] = static_cast<T>(weight);
}

/* Of a Gram matrix. One strip is all of it. */
int64_t strip_rows(const Muon &op) {
    const int64_t side = muon_side(op.rows, op.columns),
                  strips = smaller(side / LEAST_STRIP, MOST_STRIPS);
    if (op.strip_rows > 0) return op.strip_rows;
    return strips > 1 ? divide_up(side, strips * STRIP_UNIT) * STRIP_UNIT : side;
}

/* The upper part of X X', where X is [side, depth], or is stored as its transpose if `tall`. Each
 * strip of rows starts at the diagonal. */
template <typename T>
void multiply_upper(Gpu &gpu, const Muon &op, const T *x, int64_t depth, bool tall, T *result) {
    const int64_t side = muon_side(op.rows, op.columns), height = strip_rows(op);
    const int64_t stride = muon_padded(side * depth);
    for (int64_t first = 0; first < side; first += height) {
        const int64_t rows = smaller(height, side - first);
        const T *start = x + (tall ? first : first * depth);
        Matmul strip = {rows,
                        side - first,
                        depth,
                        {start, tall, tall ? side - rows : 0, stride},
                        {start, !tall, tall ? first : 0, stride},
                        result + first * (side + 1)};
        strip.c_gap = first;
        strip.batch = op.count;
        strip.c_stride = muon_padded(side * side);
        multiply(gpu, strip);
    }
}

/* Multiplies X by the factor, on its short side. */
template <typename T>
void transform(Gpu &gpu, const Muon &op, const T *x, const T *factor, T *next) {
    const int64_t side = muon_side(op.rows, op.columns);
    Matmul product = {op.rows,
                      op.columns,
                      side,
                      {factor, false, 0, muon_padded(side * side)},
                      {x, false, 0, muon_padded(op.rows * op.columns)},
                      next};
    product.batch = op.count;
    product.c_stride = product.b.stride;
    if (op.rows > op.columns) std::swap(product.a, product.b);
    multiply(gpu, product);
}

template <typename T> void update(Gpu &gpu, const Muon &op) {
    const int64_t count = op.rows * op.columns, side = muon_side(op.rows, op.columns);
    T *x = static_cast<T *>(op.scratch), *next = x + op.count * muon_padded(count);
    T *gram = next + op.count * muon_padded(count),
      *factor = gram + op.count * muon_padded(side * side);
    auto *partials = static_cast<float *>(gpu.scratch);
    const Launch strided = {smaller<int64_t>(divide_up(count, int64_t{4} * THREADS), MAX_BLOCKS),
                            THREADS, sizeof(float[WARP]), op.count};
    const Launch tiled = {divide_up(side, TILE) * divide_up(side, TILE), THREADS,
                          sizeof(float[TILE][TILE + 1]), op.count};

    launch(gpu, "Muon's momentum", update_momenta, strided, op, partials);
    launch(gpu, "Muon's norm", normalise<T>, strided, op, partials, x);
    for (int round = 0; round < MUON_ROUNDS; round++) {
        multiply_upper(gpu, op, x, count / side, op.rows > op.columns, gram);
        if (strip_rows(op) < side)
            launch(gpu, "Muon's Gram matrix", mirror<T>, tiled, side, gram,
                   static_cast<const T *>(nullptr));
        multiply_upper(gpu, op, gram, side, false, factor);
        launch(gpu, "Muon's factor", mirror<T>, tiled, side, factor, gram);
        transform(gpu, op, x, factor, next);
        std::swap(x, next);
    }
    launch(gpu, "Muon's step", update_weights<T>, {divide_up(count, THREADS), THREADS, 0, op.count},
           op, x);
}

} // namespace

void cuda_muon(Device *device, const Muon *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto element) { update<decltype(element)>(gpu, *op); });
}
