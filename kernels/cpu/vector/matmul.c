/* Divides a matmul among the threads, in rectangles of C. The depth is cut by the shape alone, and
 * so the rectangles may follow the thread count without changing a bit of the result. */
#include "kernels/cpu/vector/matmul.h"

#include "kernels/cpu/vector/rectangle.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/tile.h"

enum { SMALL_SIDE = 128, SUM_CHUNK = 8192 };
enum { LONG_TASK = 200000000 }; /* multiply-adds: some milliseconds */

typedef struct {
    const Matmul *matmul;  /* or two of one shape, whose rectangles follow one another */
    int64_t height, width; /* of the rectangles */
} Partition;

/* Copies what a rectangle has above the diagonal to below it, in squares of a vector's width. */
static void mirror(const Matmul *p, Span rows, Span columns) {
    for (int64_t i = rows.first; i < rows.end; i += LANES) {
        const int64_t j = columns.first > i ? columns.first : i + LANES;
        if (j < columns.end)
            tile_transpose(p->c + j * p->columns + i, p->columns, p->c + i * p->columns + j,
                           p->columns, LANES, columns.end - j);
    }
}

static int64_t count_rectangles(const Partition *partition) {
    const Matmul *p = partition->matmul;
    return divide_up(p->rows, partition->height) * divide_up(p->columns, partition->width);
}

static void run_task(const void *argument, Chunk chunk) {
    const Partition *partition = argument;
    const int64_t count = count_rectangles(partition), index = chunk.index % count;
    const Matmul *p = partition->matmul + chunk.index / count;
    const int64_t across = divide_up(p->columns, partition->width);
    const Span rows = span_of(index / across, partition->height, p->rows),
               columns = span_of(index % across, partition->width, p->columns);
    if (p->symmetric && columns.first < rows.first) return;
    rectangle_multiply(p, rows, columns, chunk.scratch);
    if (p->symmetric) mirror(p, rows, columns);
}

/* Each rectangle packs its own B, and reads its own A once per block of columns. Moving an element
 * costs about as much as 24 multiply-adds. */
static Partition best_partition(const Matmul *p, int64_t tasks) {
    Partition best = {.matmul = p, .height = p->rows, .width = p->columns};
    double best_cost = INFINITY;
    for (int64_t down = 1; down <= tasks; down++) {
        if (tasks % down != 0) continue;
        const int64_t height = part_size(p->rows, down, TILE_ROWS),
                      width = part_size(p->columns, tasks / down, TILE_COLUMNS);
        const int64_t blocks = divide_up(width, BLOCK_COLUMNS);
        const double cost = (double)(height * width + 24 * (width + height * blocks));
        if (cost >= best_cost) continue;
        best_cost = cost;
        best = (Partition){.matmul = p, .height = height, .width = width};
    }
    return best;
}

/* Squares, of which those on the diagonal take half as long as those above it. */
static Partition symmetric_partition(const Matmul *p, int64_t tasks) {
    const int64_t side = part_size(p->rows, (int64_t)ceil(sqrt(2 * (double)tasks)), TILE_COLUMNS);
    return (Partition){.matmul = p, .height = side, .width = side};
}

/* Partitioned by rows alone, a thread goes on with those that its last operation left in cache. */
static Partition choose_partition(const Matmul *p, int64_t threads) {
    /* Long tasks are cut finer, so that the others can take over from a thread that is held up. */
    const int64_t area = p->rows * p->columns / threads;
    const int64_t each = 1 + min_i64(area / 1024 / BLOCK_COLUMNS, area * p->depth / LONG_TASK);
    const int64_t tasks = threads * min_i64(each, 16);
    if (p->symmetric) return symmetric_partition(p, tasks);
    const bool by_rows = min_i64(p->depth, p->columns) <= SMALL_SIDE && !p->a.transposed &&
                         p->rows >= SMALL_SIDE * tasks;
    const Partition rows = {
        .matmul = p, .height = part_size(p->rows, tasks, TILE_ROWS), .width = p->columns};
    return by_rows ? rows : best_partition(p, tasks);
}

/* A small weight's gradient sums over many tokens, which lie in the caches of the threads that
 * computed them. It is cheaper to hand over a partial sum than those. */
static bool suits_halves(const Matmul *p) {
    const int64_t area = p->rows * p->columns;
    return p->a.transposed && !p->b.transposed && !p->symmetric && !p->epilogue && p->c_gap == 0 &&
           area <= CPU_PARTIALS && p->depth >= SLAB &&
           4 * area <= p->depth * (p->rows + p->columns);
}

static void add_second_half(const void *argument, Chunk chunk) {
    const Matmul *halves = argument;
    row_add(halves[0].c + chunk.first, 1, halves[1].c + chunk.first, chunk.end - chunk.first);
}

static void multiply_in_halves(Device *device, const Matmul *p) {
    Matmul halves[] = {*p, *p};
    const int64_t depth = halves[0].depth = p->depth / 2;
    halves[1].depth -= depth;
    halves[1].a.data += depth * a_stride(p);
    halves[1].b.data += depth * b_stride(p);
    halves[1].c = ((Cpu *)device)->partials;
    halves[1].accumulate = false;
    halves[1].bias = NULL;
    /* With an odd number of threads, each takes a rectangle of both halves. */
    const int threads = device->threads;
    const Partition partition = choose_partition(halves, threads % 2 ? threads : threads / 2);
    cpu_run(device, 2 * count_rectangles(&partition), 1, run_task, &partition);
    cpu_run(device, p->rows * p->columns, SUM_CHUNK, add_second_half, halves);
}

void matmul_run(Device *device, const Matmul *p) {
    if (p->rows == 1 && p->columns <= CPU_PARTIALS && p->b.gap == 0 &&
        (p->a.gap == 0 || !p->a.transposed)) {
        matvec(device, p);
    } else if (suits_halves(p)) {
        multiply_in_halves(device, p);
    } else {
        const Partition partition = choose_partition(p, device->threads);
        cpu_run(device, count_rectangles(&partition), 1, run_task, &partition);
    }
}

void matmul_in_cache(const Matmul *p, float *spare) {
    const int64_t b_step = p->b.transposed ? part_size(p->columns, 1, LANES) : b_stride(p);
    const int64_t height = p->symmetric ? TILE_ROWS : p->rows;
    if (p->b.transposed)
        tile_transpose(spare, b_step, p->b.data, b_stride(p), p->columns, p->depth);
    for (int64_t i = 0; i < p->rows; i += height) {
        const int64_t j = i / LANES * LANES;
        Tile tile = {.rows = min_i64(height, p->rows - i),
                     .columns = p->columns - j,
                     .a_row = p->a.transposed ? 1 : a_stride(p),
                     .a_step = p->a.transposed ? a_stride(p) : 1,
                     .b_step = b_step,
                     .start_row = p->columns,
                     .c = p->c + i * p->columns + j,
                     .c_row = p->columns};
        /* In slabs, since one long sum would round worse. */
        for (int64_t k = 0; k < p->depth; k += SLAB) {
            tile.depth = min_i64(SLAB, p->depth - k);
            tile.a = p->a.data + i * tile.a_row + k * tile.a_step;
            tile.b = (p->b.transposed ? spare : p->b.data) + k * b_step + j;
            tile.start = k > 0 ? tile.c : NULL;
            tile_multiply(&tile);
        }
        for (int64_t r = i; p->epilogue && r < i + tile.rows; r++)
            p->epilogue(p->context, r * p->columns + j, tile.columns);
    }
    if (p->symmetric) mirror(p, (Span){.end = p->rows}, (Span){.end = p->columns});
}
