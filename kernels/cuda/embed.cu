/* Embeddings. Atomic adds would make the gradient differ from run to run, so the rows are sorted by
 * id, and each id's are added up in that order. Both tables go through the same four launches. */
#include "kernels/cuda/column_sums.cuh"

namespace {

constexpr int THREADS = 128, SORT_THREADS = 1024, SEGMENT = 4096;
/* A common token has thousands of rows, so threads divide the sorted rows and not the ids. */
constexpr int CHUNK = 32;
constexpr int64_t MAX_PASS_ROWS = int64_t{16} * SEGMENT;

template <typename T, typename Weight, int V>
__global__ void __launch_bounds__(THREADS) forward(EmbedForward op) {
    const int64_t at = global_thread() * V, r = at / op.width, column = at % op.width;
    if (r >= op.rows) return;
    Values<V> x = load<V>(as<Weight>(op.token_table) + op.tokens[r] * op.width + column);
    if (op.position_table)
        x += load<V>(as<Weight>(op.position_table) + op.positions[r] * op.width + column);
    if (op.type) x += load<V>(as<Weight>(op.type) + column);
    store(as<T>(op.out) + at, x);
}

/* A key is the id above the row, so that no two are equal. */
using Key = uint64_t;

struct Table {
    const int32_t *ids;
    float *gradient;
    int64_t padding_id;
    Key *segments, *sorted; /* [rows]: sorted within each segment, and as a whole */
    float *carried; /* [chunks, width]: the sum of the rows that continue an earlier chunk's id */

    DEVICE int64_t id_at(int64_t place) const {
        return static_cast<int64_t>(sorted[place] >> 32);
    }
};

/* As many rows as the scratch has room for. A grid's second axis chooses the table. */
struct Pass {
    int64_t rows, width;
    const void *d_out;
    Table tokens, positions;

    DEVICE Table table() const {
        return blockIdx.y == 0 ? tokens : positions;
    }
};

/* `size` is a power of two. */
__global__ void __launch_bounds__(SORT_THREADS) sort_segments(Pass pass, int size) {
    const Table table = pass.table();
    auto *keys = shared_memory<Key>();
    const int64_t first = block_index() * SEGMENT;
    for (int i = thread_index(); i < size; i += thread_count())
        keys[i] = first + i < pass.rows
                      ? static_cast<Key>(table.ids[first + i]) << 32 | static_cast<Key>(first + i)
                      : UINT64_MAX;
    /* Batcher's bitonic sort. */
    for (int run = 2; run <= size; run *= 2)
        for (int distance = run / 2; distance > 0; distance /= 2) {
            __syncthreads();
            for (int pair = thread_index(); pair < size / 2; pair += thread_count()) {
                const int low = 2 * pair - (pair & (distance - 1));
                const Key a = keys[low], b = keys[low + distance];
                if ((a > b) != ((low & run) == 0)) continue;
                keys[low] = b;
                keys[low + distance] = a;
            }
        }
    __syncthreads();
    for (int i = thread_index(); i < size && first + i < pass.rows; i += thread_count())
        table.segments[first + i] = keys[i];
}

/* A key's place is the number of smaller keys, which a binary search finds in each segment. */
__global__ void __launch_bounds__(THREADS) merge_segments(Pass pass) {
    const Table table = pass.table();
    if (global_thread() >= pass.rows) return;
    const Key key = table.segments[global_thread()];
    int64_t place = 0;
    for (int64_t first = 0; first < pass.rows; first += SEGMENT) {
        int64_t low = first;
        for (int64_t high = smaller(first + SEGMENT, pass.rows); low < high;) {
            const int64_t middle = (low + high) / 2;
            if (table.segments[middle] < key)
                low = middle + 1;
            else
                high = middle;
        }
        place += low - first;
    }
    table.sorted[place] = key;
}

template <int V> DEVICE void add_to(float *to, Values<V> sum) {
    sum += load<V>(to);
    store(to, sum);
}

/* A thread takes V columns of a chunk. Only the chunk where an id starts writes its gradient. */
template <typename T, int V>
__global__ void __launch_bounds__(THREADS, ANY_OCCUPANCY) add_chunks(Pass pass) {
    const Table table = pass.table();
    const int64_t at = global_thread() * V, first = at / pass.width * CHUNK,
                  column = at % pass.width;
    const int64_t end = smaller(first + CHUNK, pass.rows);
    if (first >= end) return;
    const int64_t continued = first > 0 ? table.id_at(first - 1) : -1;
    Values<V> sum = {};
    for (int64_t place = first; place < end; place++) {
        const Key key = table.sorted[place];
        const auto id = static_cast<int64_t>(key >> 32);
        sum += load<V>(as<T>(pass.d_out) + static_cast<uint32_t>(key) * pass.width + column);
        if (place + 1 < end && table.id_at(place + 1) == id) continue;
        if (id == continued)
            store(table.carried + at, sum);
        else if (id != table.padding_id)
            add_to(table.gradient + id * pass.width + column, sum);
        sum = {};
    }
}

/* The first chunk that continues an id adds what it and the later ones carried. */
template <int V> __global__ void __launch_bounds__(THREADS) add_carried(Pass pass) {
    const Table table = pass.table();
    const int64_t at = global_thread() * V, first = at / pass.width * CHUNK,
                  column = at % pass.width;
    if (first == 0 || first >= pass.rows) return;
    const int64_t id = table.id_at(first);
    if (id == table.padding_id || table.id_at(first - 1) != id ||
        (first > CHUNK && table.id_at(first - CHUNK - 1) == id))
        return;
    Values<V> sum = {};
    for (int64_t place = first; place < pass.rows && table.id_at(place) == id; place += CHUNK)
        sum += load<V>(table.carried + place / CHUNK * pass.width + column);
    add_to(table.gradient + id * pass.width + column, sum);
}

/* Each table has half the scratch: its keys twice, and then what it carries. */
constexpr int64_t TABLE_BYTES = SCRATCH_BYTES / 2, KEY_BYTES = sizeof(Key[2][MAX_PASS_ROWS]);

Table table_at(char *scratch, const int32_t *ids, float *gradient, int64_t padding_id,
               int64_t rows) {
    auto *keys = reinterpret_cast<Key *>(scratch);
    return {ids,
            gradient,
            padding_id,
            keys,
            rows > SEGMENT ? keys + MAX_PASS_ROWS : keys,
            reinterpret_cast<float *>(scratch + KEY_BYTES)};
}

void add_to_tables(Gpu &gpu, const EmbedBackward &op, int64_t first, int64_t rows) {
    const char *name = "embedding backward";
    auto *scratch = static_cast<char *>(gpu.scratch);
    const Pass pass = {
        rows, op.width,
        static_cast<const char *>(op.d_out) +
            static_cast<size_t>(first * op.width) * gpu.element_size,
        table_at(scratch, op.tokens + first, op.d_token_table, op.padding_id, rows),
        table_at(scratch + TABLE_BYTES, op.positions + first, op.d_position_table, NO_TOKEN, rows)};
    const int tables = op.d_position_table ? 2 : 1;
    int size = 2 * WARP;
    while (size < rows && size < SEGMENT) size *= 2;
    launch(gpu, name, sort_segments,
           {divide_up(rows, SEGMENT), smaller(size / 2, SORT_THREADS),
            sizeof(Key) * static_cast<size_t>(size), tables},
           pass, size);
    if (rows > SEGMENT)
        launch(gpu, name, merge_segments, {divide_up(rows, THREADS), THREADS, 0, tables}, pass);
    with_vector(gpu, op.width, {op.d_out, op.d_token_table, op.d_position_table},
                [&](auto element, auto vector) {
                    constexpr int V = decltype(vector)::value;
                    const Launch shape = {divide_up(divide_up(rows, CHUNK) * op.width / V, THREADS),
                                          THREADS, 0, tables};
                    launch(gpu, name, add_chunks<decltype(element), V>, shape, pass);
                    launch(gpu, name, add_carried<V>, shape, pass);
                });
}

} // namespace

void cuda_embed_forward(Device *device, const EmbedForward *op) {
    Gpu &gpu = gpu_of(device);
    with_vector(gpu, op->width, {op->token_table, op->position_table, op->type, op->out},
                [&](auto element, auto vector) {
                    constexpr int V = decltype(vector)::value;
                    using T = decltype(element);
                    launch(gpu, "embedding", op->rounded ? forward<T, T, V> : forward<T, float, V>,
                           {divide_up(op->rows * op->width, int64_t{THREADS} * V), THREADS}, *op);
                });
}

void cuda_embed_backward(Device *device, const EmbedBackward *op) {
    Gpu &gpu = gpu_of(device);
    const int64_t chunks = (TABLE_BYTES - KEY_BYTES) / (op->width * int64_t{sizeof(float)});
    const int64_t most = smaller(chunks * CHUNK, MAX_PASS_ROWS);
    for (int64_t first = 0; first < op->rows; first += most)
        add_to_tables(gpu, *op, first, smaller(most, op->rows - first));
    column_sums(gpu, "embedding backward", op->d_out, op->rows, op->width, op->d_type, true);
}
