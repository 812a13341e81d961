/* The contrastive loss, for a panel of rows at a time: as many as have room in the scratch for
 * their cosines with the opposite side. The products are in float32 at any precision, without
 * tensor cores, since the scale magnifies the rounding of a cosine. */
#include "kernels/contrastive.h"
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/unit_length.h"

namespace {

/* A block multiplies a square tile, SIDE steps at a time. Each thread has PART x PART sums. */
constexpr int SIDE = 16, PART = 4, TILE = SIDE * PART, THREADS = SIDE * SIDE;

struct Panel {
    RowSet own, opposite;
    int64_t first, count; /* of `own` */
    float *cosines;       /* [count, opposite.count] */
    float *radial;        /* [count]: the factor of each row in its own gradient */

    DEVICE int64_t row(int64_t i) const {
        return row_at(&own, first + i);
    }
};

/* Both operands as [step, row or column of the tile]. The padding spreads stores over the banks. */
struct Operands {
    alignas(16) float a[SIDE][TILE + PART], b[SIDE][TILE + PART];
};

/* One thread's part of a tile. It loads the step `minor` or `major` of the operands. */
struct TileSums {
    int major = thread_index() / SIDE, minor = thread_index() % SIDE;
    int64_t top = int64_t{blockIdx.y} * TILE, left = block_index() * TILE;
    Values<PART> sums[PART] = {};

    DEVICE void add(const Operands &operands) {
        __syncthreads();
        Values<PART> partial[PART] = {};
        UNROLL for (int k = 0; k < SIDE; k++) {
            const Values<PART> a = load<PART>(&operands.a[k][int64_t{major} * PART]),
                               b = load<PART>(&operands.b[k][int64_t{minor} * PART]);
            UNROLL for (int i = 0; i < PART; i++) {
                UNROLL for (int j = 0; j < PART; j++) partial[i][j] += a[i] * b[j];
            }
        }
        UNROLL for (int i = 0; i < PART; i++) sums[i] += partial[i];
        __syncthreads();
    }

    DEVICE int64_t row(int i) const {
        return top + (major * PART + i);
    }

    DEVICE int64_t column(int j) const {
        return left + (minor * PART + j);
    }
};

template <typename T> DEVICE const T *embedding(const Contrastive &op, int64_t row) {
    return as<T>(op.embeddings) + row * op.stride;
}

/* 0 past the end of a row, and for a row that is not there. */
template <typename T> DEVICE float value_at(const T *row, int64_t at, int64_t count) {
    return row && at < count ? static_cast<float>(row[at]) : 0;
}

template <typename T>
DEVICE const T *opposite_embedding(const Contrastive &op, const Panel &p, int64_t j) {
    return j < p.opposite.count ? embedding<T>(op, row_at(&p.opposite, j)) : nullptr;
}

template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) measure(Contrastive op, int64_t rows) {
    if (global_warp() >= rows) return;
    const T *x = embedding<T>(op, global_warp());
    const float squares = warp_dot(x, x, op.width);
    if (lane_index() == 0) op.inverse_lengths[global_warp()] = inverse_length(squares);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) find_cosines(Contrastive op, Panel p) {
    Operands &operands = *shared_memory<Operands>();
    TileSums tile;
    const T *own[PART], *opposite[PART];
    UNROLL for (int i = 0; i < PART; i++) {
        own[i] = tile.row(i) < p.count ? embedding<T>(op, p.row(tile.row(i))) : nullptr;
        opposite[i] = opposite_embedding<T>(op, p, tile.left + (tile.major * PART + i));
    }
    for (int64_t first = 0; first < op.width; first += SIDE) {
        UNROLL for (int i = 0; i < PART; i++) {
            const int place = tile.major * PART + i;
            operands.a[tile.minor][place] = value_at(own[i], first + tile.minor, op.width);
            operands.b[tile.minor][place] = value_at(opposite[i], first + tile.minor, op.width);
        }
        tile.add(operands);
    }
    UNROLL for (int j = 0; j < PART; j++) {
        if (tile.column(j) >= p.opposite.count) continue;
        const float inverse = op.inverse_lengths[row_at(&p.opposite, tile.column(j))];
        UNROLL for (int i = 0; i < PART; i++) {
            if (tile.row(i) >= p.count) continue;
            p.cosines[tile.row(i) * p.opposite.count + tile.column(j)] =
                tile.sums[i][j] * (op.inverse_lengths[p.row(tile.row(i))] * inverse);
        }
    }
}

/* The row of the panel that a block has to itself. */
struct Chooser {
    int64_t row, translation;
    SentenceTag tag;
    float *cosines;

    DEVICE Chooser(const Contrastive &op, const Panel &p)
        : row(p.row(block_index())), translation(translation_of(&op, row)), tag(op.tags[row]),
          cosines(p.cosines + block_index() * p.opposite.count) {
    }

    DEVICE float logit(const Contrastive &op, int64_t candidate, float cosine) const {
        if (candidate == translation) return (cosine - op.margin) * op.scale;
        return is_left_out(tag, op.tags[candidate]) ? -INFINITY : cosine * op.scale;
    }
};

__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) choose(Contrastive op, Panel p) {
    auto *slots = shared_memory<float[WARP]>();
    const Chooser chooser(op, p);
    float largest = -FLT_MAX, translation_logit = 0, sum = 0;
    for (int64_t j = thread_index(); j < p.opposite.count; j += THREADS) {
        const int64_t candidate = row_at(&p.opposite, j);
        const float logit = chooser.logit(op, candidate, chooser.cosines[j]);
        if (candidate == chooser.translation) translation_logit = logit;
        largest = fmaxf(largest, logit);
        chooser.cosines[j] = logit;
    }
    largest = block_max(largest, slots[0]);
    for (int64_t j = thread_index(); j < p.opposite.count; j += THREADS)
        sum += fast_exp(chooser.cosines[j] - largest);
    sum = block_sum(sum, slots[1]);
    translation_logit = block_sum(translation_logit, slots[2]);
    if (thread_index() == 0) record_choice(&op, chooser.row, largest, sum, translation_logit);
}

/* Replaces each cosine by the factor of the opposite row in the gradient of the panel's, from the
 * losses of both. */
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) weigh(ContrastiveBackward op, Panel p) {
    const Contrastive &f = op.forward;
    const Chooser chooser(f, p);
    const float factor = op.weight * op.state->loss_scale * f.scale;
    const float log_sum_exp = log_sum_exp_of(&f, chooser.row),
                inverse = f.inverse_lengths[chooser.row];
    float along = 0;
    for (int64_t j = thread_index(); j < p.opposite.count; j += THREADS) {
        const int64_t other = row_at(&p.opposite, j);
        const float cosine = chooser.cosines[j], logit = chooser.logit(f, other, cosine);
        const float chosen =
            fast_exp(logit - log_sum_exp) + fast_exp(logit - log_sum_exp_of(&f, other));
        const float d = (other == chooser.translation ? chosen - 2 : chosen) * factor;
        along += d * cosine;
        chooser.cosines[j] = d * inverse * f.inverse_lengths[other];
    }
    along = block_sum(along, shared_memory<float>());
    if (thread_index() == 0) p.radial[block_index()] = radial_factor(along, inverse) * inverse;
}

template <typename T>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY)
    add_gradients(ContrastiveBackward op, Panel p) {
    Operands &operands = *shared_memory<Operands>();
    const Contrastive &f = op.forward;
    TileSums tile;
    for (int64_t first = 0; first < p.opposite.count; first += SIDE) {
        const T *opposite = opposite_embedding<T>(f, p, first + tile.major);
        UNROLL for (int i = 0; i < PART; i++) {
            const float *factors =
                tile.row(i) < p.count ? p.cosines + tile.row(i) * p.opposite.count : nullptr;
            const int place = i * SIDE + tile.minor;
            operands.a[tile.minor][tile.major * PART + i] =
                value_at(factors, first + tile.minor, p.opposite.count);
            operands.b[tile.major][place] = value_at(opposite, tile.left + place, f.width);
        }
        tile.add(operands);
    }
    UNROLL for (int i = 0; i < PART; i++) {
        if (tile.row(i) >= p.count) continue;
        const int64_t row = p.row(tile.row(i));
        T *d = as<T>(op.d_embeddings) + (row - f.first * p.own.period) * f.stride;
        UNROLL for (int j = 0; j < PART; j++) {
            const int64_t c = tile.column(j);
            if (c >= f.width) continue;
            const auto x = static_cast<float>(embedding<T>(f, row)[c]);
            d[c] = static_cast<T>(static_cast<float>(d[c]) +
                                  (tile.sums[i][j] + p.radial[tile.row(i)] * x));
        }
    }
}

Launch tiles(int64_t rows, int64_t columns) {
    return {divide_up(columns, TILE), THREADS, sizeof(Operands), divide_up(rows, TILE)};
}

/* Calls body(panel) for each panel of the first so many columns, once its cosines are queued. */
template <typename T, typename Body>
void for_each_panel(Gpu &gpu, const Contrastive &op, int64_t columns, Body body) {
    for (int64_t column = 0; column < columns; column++) {
        Panel p = {own_rows(&op, column), opposite_rows(&op, column)};
        int64_t most = SCRATCH_BYTES / int64_t{sizeof(float)} / (p.opposite.count + 1);
        if (most == 0) return gpu.fail("contrastive loss", "the step has too many pairs");
        if (most > TILE) most -= most % TILE;
        p.radial = static_cast<float *>(gpu.scratch);
        p.cosines = p.radial + most;
        for (; p.first < p.own.count; p.first += most) {
            p.count = smaller(most, p.own.count - p.first);
            launch(gpu, "cosines", find_cosines<T>, tiles(p.count, p.opposite.count), op, p);
            body(p);
        }
    }
}

} // namespace

void cuda_contrastive_forward(Device *device, const Contrastive *op) {
    Gpu &gpu = gpu_of(device);
    const int64_t rows = op->batches * op->columns * op->batch;
    with_element(gpu, [&](auto type) {
        using T = decltype(type);
        launch(gpu, "embedding lengths", measure<T>, {divide_up(rows * WARP, THREADS), THREADS},
               *op, rows);
        for_each_panel<T>(gpu, *op, 2, [&](const Panel &p) {
            launch(gpu, "contrastive loss", choose, {p.count, THREADS, sizeof(float[3][WARP])}, *op,
                   p);
        });
    });
}

void cuda_contrastive_backward(Device *device, const ContrastiveBackward *op) {
    Gpu &gpu = gpu_of(device);
    with_element(gpu, [&](auto type) {
        using T = decltype(type);
        for_each_panel<T>(gpu, op->forward, op->forward.columns, [&](const Panel &p) {
            launch(gpu, "contrastive loss backward", weigh, {p.count, THREADS, sizeof(float[WARP])},
                   *op, p);
            launch(gpu, "cosines backward", add_gradients<T>, tiles(p.count, op->forward.width),
                   *op, p);
        });
    });
}
