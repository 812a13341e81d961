/* A rectangle is gone through in stages: a block of columns, and a slab of the depth. A stage's
 * block of B lies packed in L2, and is swept with strips of A, each of which stays in L1. Meanwhile
 * the next strip and the next stage's block are fetched and packed, so the arithmetic does not wait
 * for memory. */
#include "kernels/cpu/vector/rectangle.h"

#include "kernels/cpu/vector/pack.h"

#include <assert.h>

enum { A_STRIPS = 8, A_PANEL = A_STRIPS * TILE_ROWS };

typedef struct {
    float b[2][SLAB * BLOCK_COLUMNS], a[2][SLAB * A_STRIPS * STRIP_STEP];
} Scratch;
static_assert(sizeof(Scratch) <= CPU_SCRATCH * sizeof(float), "the panels fit the scratch");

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

void rectangle_multiply(const Matmul *p, Span rows, Span columns, float *scratch) {
    Task t = {.p = p, .scratch = (Scratch *)scratch, .rows = rows, .next = stage_at(p, columns, 0)};
    t.b = pack_of_b(p, t.next, t.scratch->b[0]);
    if (p->a.transposed) next_a_panel(&t, t.rows.end);
    for (int64_t s = 1; length(t.next.columns) > 0; s++) {
        t.now = t.next;
        t.next = stage_at(p, columns, s);
        multiply_stage(&t);
    }
}
