/* A matmul with one row uses each element of B once, so packing would only double the traffic.
 * It reads B in order, several rows at a time: a core's prefetcher stops at every page's end, and
 * gets more from memory when it follows many pages. */
#include "kernels/cpu/vector/matmul.h"
#include "kernels/cpu/vector/rows.h"

enum { STREAMS = 8, MAX_PARTS = 16, MIN_PART = 96 };

typedef struct {
    const Matmul *p;
    float *partials; /* [parts, columns] */
} PartialSums;

INLINE void dot_rows(const Matmul *p, int64_t first, int streams) {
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

static void dot_chunk(const void *argument, Chunk rows) {
    const Matmul *p = argument;
    for (; rows.first + STREAMS <= rows.end; rows.first += STREAMS)
        dot_rows(p, rows.first, STREAMS);
    for (; rows.first < rows.end; rows.first++) dot_rows(p, rows.first, 1);
}

INLINE void add_rows(const Matmul *p, float *sum, int64_t first, int streams) {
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

static void sum_chunk(const void *argument, Chunk rows) {
    const PartialSums *w = argument;
    float *sum = w->partials + rows.index * w->p->columns;
    memset(sum, 0, (size_t)w->p->columns * sizeof *sum);
    for (; rows.first + STREAMS <= rows.end; rows.first += STREAMS)
        add_rows(w->p, sum, rows.first, STREAMS);
    for (; rows.first < rows.end; rows.first++) add_rows(w->p, sum, rows.first, 1);
}

void matvec(Device *device, const Matmul *p) {
    if (!p->accumulate) memset(p->c, 0, (size_t)p->columns * sizeof(float));
    if (p->bias) row_add(p->c, 1, p->bias, p->columns);
    if (p->b.transposed) {
        cpu_run(device, p->columns, MIN_PART, dot_chunk, p);
    } else {
        const int64_t most =
            min_i64(min_i64(MAX_PARTS, CPU_PARTIALS / p->columns), divide_up(p->depth, MIN_PART));
        const int64_t part = divide_up(p->depth, most);
        const PartialSums w = {.p = p, .partials = ((Cpu *)device)->partials};
        cpu_run(device, p->depth, part, sum_chunk, &w);
        for (int64_t i = 0; i * part < p->depth; i++)
            row_add(p->c, 1, w.partials + i * p->columns, p->columns);
    }
    if (p->epilogue) p->epilogue(p->context, 0, p->columns);
}
