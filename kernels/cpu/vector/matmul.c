/* A task owns a rectangle of C, and goes through it in stages: a block of columns, and a slab of
 * the depth. A stage's block of B lies packed in L2, and is swept with strips of A, each of which
 * stays in L1. Meanwhile the next strip and the next stage's block are fetched and packed, so the
 * arithmetic does not wait for memory.
 *
 * Slabs and halves of the depth are cut by the shape alone, and so the rectangles may follow the
 * thread count without changing a bit of the result. */
#include "kernels/cpu/vector/matmul.h"

#include "kernels/cpu/vector/pack.h"
#include "kernels/cpu/vector/rows.h"

#include <assert.h>

enum { SMALL_SIDE = 128, SLAB = 256, BLOCK_COLUMNS = 384, SUM_CHUNK = 8192 };
enum { A_STRIPS = 8, A_PANEL = A_STRIPS * TILE_ROWS };
enum { LONG_TASK = 200000000 }; /* multiply-adds: some milliseconds */

typedef struct {
    float b[2][SLAB * BLOCK_COLUMNS], a[2][SLAB * A_STRIPS * STRIP_STEP];
} Scratch;
static_assert(sizeof(Scratch) <= CPU_SCRATCH * sizeof(float), "the panels fit the scratch");

typedef struct {
    const Matmul *matmul;  /* or two of one shape, whose rectangles follow one another */
    int64_t height, width; /* of the rectangles */
} Partition;

/* One that is past the last has no columns. */
typedef struct {
    Span columns, slab;
} Stage;

typedef struct {
    const Matmul *p;
    Scratch *scratch;
    Span rows;
    Stage now, next;
    Pack a, b; /* being fetched and packed for later */
    const float *a_panel, *b_block;
} Task;

static int64_t length(Span span) {
    return span.end - span.first;
}

/* From one stored row to the next. */
static int64_t a_stride(const Matmul *p) {
    return (p->a.transposed ? p->rows : p->depth) + p->a.gap;
}

static int64_t b_stride(const Matmul *p) {
    return (p->b.transposed ? p->depth : p->columns) + p->b.gap;
}

static int64_t c_stride(const Matmul *p) {
    return p->columns + p->c_gap;
}

/* The size, in whole units, that cuts `total` into at most `parts` near-equal pieces. */
static int64_t part_size(int64_t total, int64_t parts, int64_t unit) {
    return divide_up(divide_up(total, parts), unit) * unit;
}

static Stage stage_at(const Matmul *p, Span columns, int64_t index) {
    const int64_t depth = part_size(p->depth, divide_up(p->depth, SLAB), 1);
    const int64_t slabs = divide_up(p->depth, depth), all = length(columns);
    const Span block =
        span_of(index / slabs, part_size(all, divide_up(all, BLOCK_COLUMNS), TILE_COLUMNS), all);
    if (length(block) <= 0) return (Stage){0};
    return (Stage){
        .columns = {.first = columns.first + block.first, .end = columns.first + block.end},
        .slab = span_of(index % slabs, depth, p->depth)};
}

static Pack pack_of_b(const Matmul *p, Stage s, float *to) {
    const int64_t j = s.columns.first, k = s.slab.first;
    if (p->b.transposed)
        return (Pack){.from = p->b.data + j * b_stride(p) + k,
                      .stride = b_stride(p),
                      .rows = length(s.columns),
                      .width = length(s.slab),
                      .transposes = true,
                      .panel = TILE_COLUMNS,
                      .to = to};
    return (Pack){.from = p->b.data + k * b_stride(p) + j,
                  .stride = b_stride(p),
                  .rows = length(s.slab),
                  .width = length(s.columns),
                  .panel = TILE_COLUMNS,
                  .to = to};
}

/* A transposed A is packed too, a panel at a time. Takes the one from row `i`, and starts on the
 * one after it. */
static void next_a_panel(Task *t, int64_t i) {
    const Matmul *p = t->p;
    pack_finish(&t->a);
    t->a_panel = t->a.to;
    const bool wraps = i + A_PANEL >= t->rows.end;
    const Span slab = wraps ? t->next.slab : t->now.slab;
    const int64_t first = wraps ? t->rows.first : i + A_PANEL;
    t->a = (Pack){.from = p->a.data + slab.first * a_stride(p) + first,
                  .stride = a_stride(p),
                  .rows = length(slab),
                  .width = min_i64(A_PANEL, t->rows.end - first),
                  .panel = TILE_ROWS,
                  .to = t->scratch->a[t->a_panel == t->scratch->a[0]]};
}

/* What to prefetch during the strip at row `i`. */
static void plan_prefetch(Task *t, int64_t i, PrefetchList *prefetch) {
    const Matmul *p = t->p;
    const bool wraps = i + TILE_ROWS >= t->rows.end;
    const Stage s = wraps ? t->next : t->now;
    const int64_t row = wraps ? t->rows.first : i + TILE_ROWS;
    const int64_t rows = min_i64(TILE_ROWS, t->rows.end - row);
    prefetch->count = 0;
    prefetch_add(prefetch, p->c + row * c_stride(p) + s.columns.first, c_stride(p), rows,
                 length(s.columns));
    if (p->epilogue_array && s.slab.end == p->depth)
        prefetch_add(prefetch, p->epilogue_array + row * p->columns + s.columns.first, p->columns,
                     rows, length(s.columns));
    if (p->a.transposed)
        pack_fetch(&t->a, prefetch, divide_up(t->a.rows, A_STRIPS));
    else
        prefetch_add(prefetch, p->a.data + row * a_stride(p) + s.slab.first, a_stride(p), rows,
                     length(s.slab));
    pack_fetch(&t->b, prefetch,
               divide_up(t->b.rows - t->b.fetched, divide_up(t->rows.end - i, TILE_ROWS)));
}

static void multiply_strip(const Task *t, int64_t i, const PrefetchList *prefetch) {
    const Matmul *p = t->p;
    const Span slab = t->now.slab;
    Span columns = t->now.columns;
    if (p->symmetric && columns.first < i) columns.first = i / TILE_COLUMNS * TILE_COLUMNS;
    if (length(columns) <= 0) return;
    const bool onto_c = p->accumulate || slab.first > 0;
    float *c = p->c + i * c_stride(p) + columns.first;
    const Tile tile = {
        .rows = min_i64(TILE_ROWS, t->rows.end - i),
        .columns = length(columns),
        .depth = length(slab),
        .a = p->a.transposed ? t->a_panel + (i - t->rows.first) % A_PANEL / TILE_ROWS * STRIP_STEP *
                                                length(slab)
                             : p->a.data + i * a_stride(p) + slab.first,
        .a_row = p->a.transposed ? 1 : a_stride(p),
        .a_step = p->a.transposed ? STRIP_STEP : 1,
        .b = t->b_block + (columns.first - t->now.columns.first) * length(slab),
        .b_step = TILE_COLUMNS,
        .packed = true,
        .start = onto_c    ? c
                 : p->bias ? p->bias + columns.first
                           : NULL,
        .start_row = onto_c ? c_stride(p) : 0,
        .c = c,
        .c_row = c_stride(p),
        .prefetch = prefetch->runs,
        .prefetch_count = prefetch->count,
    };
    tile_multiply(&tile);
    if (!p->epilogue || slab.end < p->depth) return;
    for (int64_t r = i; r < i + tile.rows; r++)
        p->epilogue(p->context, r * p->columns + columns.first, length(columns));
}

static void multiply_stage(Task *t) {
    pack_finish(&t->b);
    t->b_block = t->b.to;
    t->b = pack_of_b(t->p, t->next, t->scratch->b[t->b_block == t->scratch->b[0]]);
    PrefetchList prefetch;
    for (int64_t i = t->rows.first; i < t->rows.end; i += TILE_ROWS) {
        if (t->p->a.transposed && (i - t->rows.first) % A_PANEL == 0) next_a_panel(t, i);
        plan_prefetch(t, i, &prefetch);
        multiply_strip(t, i, &prefetch);

        pack_fetched(&t->a);
        pack_fetched(&t->b);
    }
}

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

static void multiply_rectangle(const void *argument, Chunk chunk) {
    const Partition *partition = argument;
    const int64_t count = count_rectangles(partition), index = chunk.index % count;
    const Matmul *p = partition->matmul + chunk.index / count;
    const int64_t across = divide_up(p->columns, partition->width);
    const Span rows = span_of(index / across, partition->height, p->rows),
               columns = span_of(index % across, partition->width, p->columns);
    if (p->symmetric && columns.first < rows.first) return;

    Task t = {
        .p = p, .scratch = (Scratch *)chunk.scratch, .rows = rows, .next = stage_at(p, columns, 0)};
    t.b = pack_of_b(p, t.next, t.scratch->b[0]);
    if (p->a.transposed) next_a_panel(&t, t.rows.end);
    for (int64_t s = 1; length(t.next.columns) > 0; s++) {
        t.now = t.next;
        t.next = stage_at(p, columns, s);
        multiply_stage(&t);
    }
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
    cpu_run(device, 2 * count_rectangles(&partition), 1, multiply_rectangle, &partition);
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
        cpu_run(device, count_rectangles(&partition), 1, multiply_rectangle, &partition);
    }
}

void matmul_in_cache(const Matmul *p, float *spare) {
    const int64_t b_step = p->b.transposed ? part_size(p->columns, 1, LANES) : b_stride(p);
    const int64_t height = p->symmetric ? TILE_ROWS : p->rows;
    const int64_t a_row = p->a.transposed ? 1 : a_stride(p);
    if (p->b.transposed)
        tile_transpose(spare, b_step, p->b.data, b_stride(p), p->columns, p->depth);
    for (int64_t i = 0; i < p->rows; i += height) {
        const int64_t j = i / LANES * LANES;
        const Tile tile = {.rows = min_i64(height, p->rows - i),
                           .columns = p->columns - j,
                           .depth = p->depth,
                           .a = p->a.data + i * a_row,
                           .a_row = a_row,
                           .a_step = p->a.transposed ? a_stride(p) : 1,
                           .b = (p->b.transposed ? spare : p->b.data) + j,
                           .b_step = b_step,
                           .c = p->c + i * p->columns + j,
                           .c_row = p->columns};
        tile_multiply(&tile);
        for (int64_t r = i; p->epilogue && r < i + tile.rows; r++)
            p->epilogue(p->context, r * p->columns + j, tile.columns);
    }
    if (p->symmetric) mirror(p, (Span){.end = p->rows}, (Span){.end = p->columns});
}
