/* Embeddings. Atomic adds would make the gradient differ from run to run, so each segment of rows
 * is sorted by id, and one block adds up all the rows of an id in a fixed order. */
#include "kernels/cuda/columns.cuh"

namespace {

constexpr int THREADS = 128, SORT_THREADS = 1024, SEGMENT = 4096;

template <typename T, int V> __global__ void __launch_bounds__(THREADS) forward(EmbedForward op) {
    const int64_t at = global_thread() * V, r = at / op.width, column = at % op.width;
    if (r >= op.rows) return;
    Values<V> x = load<V>(op.token_table + op.tokens[r] * op.width + column);
    const Values<V> position = load<V>(op.position_table + op.positions[r] * op.width + column);
    UNROLL for (int i = 0; i < V; i++) x[i] += position[i];
    if (op.type) {
        const Values<V> type = load<V>(op.type + column);
        UNROLL for (int i = 0; i < V; i++) x[i] += type[i];
    }
    store(as<T>(op.out) + at, x);
}

/* A key is the id above the row's place in its segment. `size` is a power of two. */
__global__ void __launch_bounds__(SORT_THREADS)
    sort_segments(const int32_t *ids, int64_t rows, int size, uint64_t *sorted) {
    auto *keys = shared_memory<uint64_t>();
    const int64_t first = block_index() * SEGMENT;
    for (int i = thread_index(); i < size; i += thread_count())
        keys[i] = first + i < rows
                      ? static_cast<uint64_t>(ids[first + i]) << 32 | static_cast<uint32_t>(i)
                      : UINT64_MAX;
    /* Batcher's bitonic sort. */
    for (int run = 2; run <= size; run *= 2)
        for (int distance = run / 2; distance > 0; distance /= 2) {
            __syncthreads();
            for (int pair = thread_index(); pair < size / 2; pair += thread_count()) {
                const int low = 2 * pair - (pair & (distance - 1));
                const uint64_t a = keys[low], b = keys[low + distance];
                if ((a > b) != ((low & run) == 0)) continue;
                keys[low] = b;
                keys[low + distance] = a;
            }
        }
    __syncthreads();
    for (int i = thread_index(); i < size; i += thread_count()) sorted[first + i] = keys[i];
}

/* A block for each sorted place and slice of the columns; only an id's first place does anything.
 */
template <typename T, int V>
__global__ void __launch_bounds__(THREADS)
    add_runs(const uint64_t *keys, const void *d_out, int64_t width, float *d_table) {
    const int64_t place = block_index(), column = (int64_t{blockIdx.y} * WARP + lane_index()) * V;
    const uint64_t id = keys[place] >> 32;
    if (place > 0 && keys[place - 1] >> 32 == id) return;
    Values<V> sum = {};
    for (int64_t i = place + warp_index(); column < width && i < gridDim.x && keys[i] >> 32 == id;
         i += THREADS / WARP) {
        const Values<V> d = load<V>(as<T>(d_out) + static_cast<uint32_t>(keys[i]) * width + column);
        UNROLL for (int v = 0; v < V; v++) sum[v] += d[v];
    }
    sum = sum_of_warps(sum, shared_memory<float>());
    if (warp_index() > 0 || column >= width) return;
    float *to = d_table + static_cast<int64_t>(id) * width + column;
    const Values<V> old = load<V>(to);
    UNROLL for (int v = 0; v < V; v++) sum[v] += old[v];
    store(to, sum);
}

void add_to_table(Gpu &gpu, const EmbedBackward &op, const int32_t *ids, float *d_table) {
    constexpr int64_t most = SCRATCH_BYTES / sizeof(uint64_t);
    auto *keys = static_cast<uint64_t *>(gpu.scratch);
    for (int64_t first = 0; first < op.rows; first += SEGMENT) {
        const int64_t left = op.rows - first;
        if (first % most == 0) {
            int size = 2 * WARP;
            while (size < left && size < SEGMENT) size *= 2;
            launch(gpu, "sorting ids", sort_segments,
                   {divide_up(smaller(left, most), SEGMENT), smaller(size / 2, SORT_THREADS),
                    sizeof *keys * static_cast<size_t>(size)},
                   ids + first, left, size, keys);
        }
        with_vector(gpu, op.width, {op.d_out, d_table}, [&](auto element, auto vector) {
            using T = decltype(element);
            constexpr int V = decltype(vector)::value;
            launch(gpu, "embedding backward", add_runs<T, V>,
                   {smaller<int64_t>(left, SEGMENT), THREADS, sizeof(float) * V * THREADS,
                    divide_up(op.width, int64_t{WARP} * V)},
                   keys + first % most, static_cast<const T *>(op.d_out) + first * op.width,
                   op.width, d_table);
        });
    }
}

} // namespace

void cuda_embed_forward(Device *device, const EmbedForward *op) {
    Gpu &gpu = gpu_of(device);
    with_vector(gpu, op->width, {op->token_table, op->position_table, op->type, op->out},
                [&](auto element, auto vector) {
                    constexpr int V = decltype(vector)::value;
                    launch(gpu, "embedding", forward<decltype(element), V>,
                           {divide_up(op->rows * op->width, int64_t{THREADS} * V), THREADS}, *op);
                });
}

void cuda_embed_backward(Device *device, const EmbedBackward *op) {
    add_to_table(gpu_of(device), *op, op->tokens, op->d_token_table);
    add_to_table(gpu_of(device), *op, op->positions, op->d_position_table);
    if (op->d_type) column_sums(gpu_of(device), {op->rows, op->width, op->d_out, op->d_type});
}
