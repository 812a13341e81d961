/* A product with one row uses each element of B once, so packing would only double the traffic.
 * It reads B in order, several rows at a time: a core's prefetcher stops at every page's end, and
 * draws more from memory when it follows many pages. */
#include "kernels/cpu/vector/matmul.h"
#include "kernels/cpu/vector/rows.h"

enum { STREAMS = 8, MAX_PARTS = 16, LEAST_PART = 96 };

typedef struct {
    const Product *p;
    int64_t part;    /* the rows of B that a task takes */
    float *partials; /* [parts, columns] */
} Work;

INLINE void dot_rows(const Product *p, int64_t first, int streams) {
    const float *a = p->a.data, *b = p->b.data + first * p->depth;
    const int64_t depth = p->depth;
    Vec sums[STREAMS] = {0};
    for (int64_t k = 0, left = depth; left > 0; k += LANES, left -= LANES) {
        const Vec x = vec_get(a + k, left);
        EACH (s, streams) {
            sums[s] = vec_fma(x, vec_get(b + s * depth + k, left), sums[s]);
        }
    }
    EACH (s, streams) p->c[first + s] += vec_sum(sums[s]);
}

static void take_dots(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const Work *w = argument;
    Span rows = span_of(index, w->part, w->p->columns);
    for (; rows.first + STREAMS <= rows.end; rows.first += STREAMS)
        dot_rows(w->p, rows.first, STREAMS);
    for (; rows.first < rows.end; rows.first++) dot_rows(w->p, rows.first, 1);
}

INLINE void add_rows(const Product *p, float *sum, int64_t first, int streams) {
    const float *a = p->a.data + first, *b = p->b.data + first * p->columns;
    const int64_t columns = p->columns;
    for (int64_t j = 0, left = columns; left > 0; j += LANES, left -= LANES) {
        Vec total = vec_get(sum + j, left);
        EACH (s, streams) {
            total = vec_fma(vec_set(a[s]), vec_get(b + s * columns + j, left), total);
        }
        vec_put(sum + j, total, left);
    }
}

static void take_sum(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const Work *w = argument;
    float *sum = w->partials + index * w->p->columns;
    Span rows = span_of(index, w->part, w->p->depth);
    memset(sum, 0, (size_t)w->p->columns * sizeof *sum);
    for (; rows.first + STREAMS <= rows.end; rows.first += STREAMS)
        add_rows(w->p, sum, rows.first, STREAMS);
    for (; rows.first < rows.end; rows.first++) add_rows(w->p, sum, rows.first, 1);
}

void ISA(product_of_row)(Device *device, const Product *p) {
    if (!p->accumulate) memset(p->c, 0, (size_t)p->columns * sizeof(float));
    if (p->bias) row_add(p->c, 1, p->bias, p->columns);
    if (p->b.transposed) {
        const Work w = {p, LEAST_PART};
        cpu_run(device, divide_up(p->columns, w.part), take_dots, &w);
    } else {
        const int64_t most =
            min_i64(min_i64(MAX_PARTS, CPU_PARTIALS / p->columns), divide_up(p->depth, LEAST_PART));
        const Work w = {p, divide_up(p->depth, most), ((Cpu *)device)->partials};
        const int64_t parts = divide_up(p->depth, w.part);
        cpu_run(device, parts, take_sum, &w);
        for (int64_t i = 0; i < parts; i++)
            row_add(p->c, 1, w.partials + i * p->columns, p->columns);
    }
    if (p->epilogue) p->epilogue(p->context, 0, p->columns);
}
