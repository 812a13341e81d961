/* Nearest neighbours, with a warp for each row and a thread for each column, so that both read the
 * tile along its rows. Each loads a run of cosines at once, and seldom finds one to keep. */
#include "kernels/cuda/gpu.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/neighbours.h"

namespace {

constexpr int ROW_THREADS = 128, ROW_RUN = 8;
/* A tile has few columns for a card, so they go in small blocks, with many loads in flight. */
constexpr int COLUMN_THREADS = WARP, COLUMN_RUN = 32;

/* Offers the warp's greatest cosine, the first of equals, for as long as the list takes it. */
DEVICE float offer_run(Neighbour *list, int64_t k, float last, Values<ROW_RUN> cosines,
                       int64_t first) {
    for (;;) {
        float best = -INFINITY;
        int place = 0;
        UNROLL for (int i = 0; i < ROW_RUN; i++) {
            if (!(cosines[i] > best)) continue;
            best = cosines[i];
            place = i * WARP + lane_index();
        }
        const float greatest = warp_max(best);
        if (!(greatest > last)) return last;
        const float claim = best == greatest ? -static_cast<float>(place) : -INFINITY;
        if (claim == warp_max(claim)) {
            offer_neighbour(list, k, best, first + place);
            UNROLL for (int i = 0; i < ROW_RUN; i++) {
                if (i == place / WARP) cosines[i] = -INFINITY;
            }
        }
        __syncwarp();
        last = list[k - 1].cosine;
    }
}

__global__ void __launch_bounds__(ROW_THREADS, ANY_OCCUPANCY) search_rows(KeepNearest op) {
    const int64_t r = global_warp();
    if (r >= op.rows) return;
    Neighbour *list = op.of_rows + r * op.row_k;
    float last = list[op.row_k - 1].cosine;
    for (int64_t first = 0; first < op.columns; first += int64_t{ROW_RUN} * WARP) {
        Values<ROW_RUN> cosines;
        UNROLL for (int i = 0; i < ROW_RUN; i++) {
            const int64_t c = first + (i * WARP + lane_index());
            cosines[i] = c < op.columns ? op.cosines[r * op.columns + c] : -INFINITY;
        }
        last = offer_run(list, op.row_k, last, cosines, op.first_column + first);
    }
}

__global__ void __launch_bounds__(COLUMN_THREADS, ANY_OCCUPANCY) search_columns(KeepNearest op) {
    const int64_t c = global_thread();
    if (c >= op.columns) return;
    Neighbour *list = op.of_columns + c * op.column_k;
    float last = list[op.column_k - 1].cosine;
    for (int64_t first = 0; first < op.rows; first += COLUMN_RUN) {
        Values<COLUMN_RUN> cosines;
        UNROLL for (int i = 0; i < COLUMN_RUN; i++) cosines[i] =
            first + i < op.rows ? op.cosines[(first + i) * op.columns + c] : -INFINITY;
        UNROLL for (int i = 0; i < COLUMN_RUN; i++) {
            if (!(cosines[i] > last)) continue;
            offer_neighbour(list, op.column_k, cosines[i], op.first_row + first + i);
            last = list[op.column_k - 1].cosine;
        }
    }
}

} // namespace

void cuda_keep_nearest(Device *device, const KeepNearest *op) {
    Gpu &gpu = gpu_of(device);
    launch(gpu, "neighbours of rows", search_rows,
           {divide_up(op->rows * WARP, ROW_THREADS), ROW_THREADS}, *op);
    launch(gpu, "neighbours of columns", search_columns,
           {divide_up(op->columns, COLUMN_THREADS), COLUMN_THREADS}, *op);
}
