/* A task owns a rectangle of C, and goes through it in stages: a block of columns, and a slab of
 * the depth. A stage's block of B lies packed in L2, and is swept with strips of A, each of which
 * stays in L1. Meanwhile the next strip and the next stage's block are fetched and packed, so the
 * arithmetic does not wait for memory.
 *
 * Slabs are cut by the depth alone, and so the rectangles may follow the thread count without
 * changing a bit of the result. */
#include "kernels/cpu/vector/matmul.h"

#include "kernels/cpu/vector/pack.h"

#include <assert.h>

enum { NARROW = 128, SLAB = 256, BLOCK_COLUMNS = 384 };
enum { A_STRIPS = 8, A_PANEL = A_STRIPS * TILE_ROWS };
enum { LONG_TASK = 200000000 }; /* multiply-adds: some milliseconds */

typedef struct {
    float b[2][SLAB * BLOCK_COLUMNS], a[2][SLAB * A_STRIPS * STRIP_STEP];
} Scratch;
static_assert(sizeof(Scratch) <= CPU_SCRATCH * sizeof(float), "the panels fit the scratch");

typedef struct {
    Product product;
    int64_t height, width, across; /* of the rectangles, and how many lie side by side */
} Cut;

/* One that is past the last has no columns. */
typedef struct {
    Span columns, slab;
} Stage;

typedef struct {
    const Product *p;
    Scratch *scratch;
    Span rows;
    Stage now, next;
    Pack a, b; /* on their way */
    const float *a_panel, *b_block;
} Task;

static int64_t length(Span span) {
    return span.end - span.first;
}

/* The size, in whole units, that cuts `total` into at most `parts` near-equal pieces. */
static int64_t piece(int64_t total, int64_t parts, int64_t unit) {
    return divide_up(divide_up(total, parts), unit) * unit;
}

static Stage stage_at(const Product *p, Span columns, int64_t index) {
    const int64_t depth = piece(p->depth, divide_up(p->depth, SLAB), 1);
    const int64_t slabs = divide_up(p->depth, depth), all = length(columns);
    const Span block =
        span_of(index / slabs, piece(all, divide_up(all, BLOCK_COLUMNS), TILE_COLUMNS), all);
    if (length(block) <= 0) return (Stage){0};
    return (Stage){{columns.first + block.first, columns.first + block.end},
                   span_of(index % slabs, depth, p->depth)};
}

static Pack pack_of_b(const Product *p, Stage s, float *to) {
    const int64_t j = s.columns.first, k = s.slab.first;
    if (p->b.transposed)
        return (Pack){p->b.data + j * p->depth + k,
                      p->depth,
                      length(s.columns),
                      length(s.slab),
                      true,
                      TILE_COLUMNS,
                      to};
    return (Pack){p->b.data + k * p->columns + j,
                  p->columns,
                  length(s.slab),
                  length(s.columns),
                  false,
                  TILE_COLUMNS,
                  to};
}

/* A transposed A is packed too, a panel at a time. Takes the one from row `i`, and starts on the
 * one after it. */
static void turn_panel(Task *t, int64_t i) {
    const Product *p = t->p;
    pack_finish(&t->a);
    t->a_panel = t->a.to;
    const bool wraps = i + A_PANEL >= t->rows.end;
    const Span slab = wraps ? t->next.slab : t->now.slab;
    const int64_t first = wraps ? t->rows.first : i + A_PANEL;
    t->a = (Pack){p->a.data + slab.first * p->rows + first,     p->rows, length(slab),
                  min_i64(A_PANEL, t->rows.end - first),        false,   TILE_ROWS,
                  t->scratch->a[t->a_panel == t->scratch->a[0]]};
}

/* What to fetch behind the strip at row `i`. */
static void look_ahead(Task *t, int64_t i, Ahead *ahead) {
    const Product *p = t->p;
    const bool wraps = i + TILE_ROWS >= t->rows.end;
    const Stage s = wraps ? t->next : t->now;
    const int64_t row = wraps ? t->rows.first : i + TILE_ROWS;
    const int64_t rows = min_i64(TILE_ROWS, t->rows.end - row);
    ahead->count = 0;
    ahead_add(ahead, p->c + row * p->columns + s.columns.first, p->columns, rows,
              length(s.columns));
    if (p->beside && s.slab.end == p->depth)
        ahead_add(ahead, p->beside + row * p->columns + s.columns.first, p->columns, rows,
                  length(s.columns));
    if (p->a.transposed)
        pack_fetch(&t->a, ahead, divide_up(t->a.rows, A_STRIPS));
    else
        ahead_add(ahead, p->a.data + row * p->depth + s.slab.first, p->depth, rows, length(s.slab));
    pack_fetch(&t->b, ahead,
               divide_up(t->b.rows - t->b.fetched, divide_up(t->rows.end - i, TILE_ROWS)));
}

static void multiply_strip(const Task *t, int64_t i, const Ahead *ahead) {
    const Product *p = t->p;
    const Span columns = t->now.columns, slab = t->now.slab;
    const bool onto_c = p->accumulate || slab.first > 0;
    float *c = p->c + i * p->columns + columns.first;
    const Tile tile = {
        .rows = min_i64(TILE_ROWS, t->rows.end - i),
        .columns = length(columns),
        .depth = length(slab),
        .a = p->a.transposed ? t->a_panel + (i - t->rows.first) % A_PANEL / TILE_ROWS * STRIP_STEP *
                                                length(slab)
                             : p->a.data + i * p->depth + slab.first,
        .a_row = p->a.transposed ? 1 : p->depth,
        .a_step = p->a.transposed ? STRIP_STEP : 1,
        .b = t->b_block,
        .b_step = TILE_COLUMNS,
        .packed = true,
        .start = onto_c    ? c
                 : p->bias ? p->bias + columns.first
                           : NULL,
        .start_row = onto_c ? p->columns : 0,
        .c = c,
        .c_row = p->columns,
        .ahead = ahead->runs,
        .ahead_count = ahead->count,
    };
    ISA(tile_multiply)(&tile);
    if (!p->epilogue || slab.end < p->depth) return;
    for (int64_t r = i; r < i + tile.rows; r++)
        p->epilogue(p->context, r * p->columns + columns.first, length(columns));
}

static void multiply_stage(Task *t) {
    pack_finish(&t->b);
    t->b_block = t->b.to;
    t->b = pack_of_b(t->p, t->next, t->scratch->b[t->b_block == t->scratch->b[0]]);
    Ahead ahead;
    for (int64_t i = t->rows.first; i < t->rows.end; i += TILE_ROWS) {
        if (t->p->a.transposed && (i - t->rows.first) % A_PANEL == 0) turn_panel(t, i);
        look_ahead(t, i, &ahead);
        multiply_strip(t, i, &ahead);

        ISA(pack_fetched)(&t->a);
        ISA(pack_fetched)(&t->b);
    }
}

static void multiply_rectangle(const void *argument, int64_t index, float *scratch) {
    const Cut *cut = argument;
    const Product *p = &cut->product;
    const Span columns = span_of(index % cut->across, cut->width, p->columns);
    Task t = {p, (Scratch *)scratch, span_of(index / cut->across, cut->height, p->rows),
              .next = stage_at(p, columns, 0)};
    t.b = pack_of_b(p, t.next, t.scratch->b[0]);
    if (p->a.transposed) turn_panel(&t, t.rows.end);
    for (int64_t s = 1; length(t.next.columns) > 0; s++) {
        t.now = t.next;
        t.next = stage_at(p, columns, s);
        multiply_stage(&t);
    }
}

/* Each rectangle packs its own B, and reads its own A once per block of columns. Moving an element
 * costs about as much as 24 multiply-adds. */
static Cut cut_for(const Product *p, int64_t tasks) {
    Cut best = {*p, p->rows, p->columns, 1};
    double least = INFINITY;
    for (int64_t down = 1; down <= tasks; down++) {
        if (tasks % down != 0) continue;
        const int64_t height = piece(p->rows, down, TILE_ROWS),
                      width = piece(p->columns, tasks / down, TILE_COLUMNS);
        const int64_t blocks = divide_up(width, BLOCK_COLUMNS);
        const double cost = (double)(height * width + 24 * (width + height * blocks));
        if (cost >= least) continue;
        least = cost;
        best = (Cut){*p, height, width, divide_up(p->columns, width)};
    }
    return best;
}

void ISA(product_run)(Device *device, const Product *p) {
    if (p->rows == 1 && p->columns <= CPU_PARTIALS) {
        ISA(product_of_row)(device, p);
        return;
    }
    /* Long tasks are cut finer, so that the others can take over from a thread that is held up. */
    const int64_t area = p->rows * p->columns / device->threads;
    const int64_t each = 1 + min_i64(area / 1024 / BLOCK_COLUMNS, area * p->depth / LONG_TASK);
    const int64_t tasks = device->threads * min_i64(each, 16);
    /* Cut by rows alone, a thread goes on with the rows that its last operation left in cache. */
    const bool by_rows =
        min_i64(p->depth, p->columns) <= NARROW && !p->a.transposed && p->rows >= NARROW * tasks;
    const Cut cut =
        by_rows ? (Cut){*p, piece(p->rows, tasks, TILE_ROWS), p->columns, 1} : cut_for(p, tasks);
    cpu_run(device, divide_up(p->rows, cut.height) * cut.across, multiply_rectangle, &cut);
}
