/* The tile is read once, in bands of rows. That pass updates the rows' lists, and notes each band's
 * greatest cosine in every column. The columns then go back only to the bands that can change their
 * lists, which are few once a search is under way. */
#include "kernels/cpu/vector/operations.h"
#include "kernels/neighbours.h"

/* The most columns that are taken at a time, the fewest rows in a band, and a task's columns. */
enum { SPAN = 16384, BAND = 32, STRIP = 256 };

/* The vectors that one comparison rules out. */
enum { GROUP = 4 };

typedef struct {
    const KeepNearest *op;
    Span columns;
    int64_t band;
    float *maxima; /* [bands, the columns of the span] */
} Search;

static void offer_run(Neighbour *list, int64_t k, const float *cosines, int64_t count,
                      int64_t first) {
    for (int64_t c = 0; c < count; c += LANES) {
        if (!vec_any_above(vec_get(cosines + c, count - c), vec_set(list[k - 1].cosine))) continue;
        for (int64_t i = c; i < min_i64(c + LANES, count); i++)
            offer_neighbour(list, k, cosines[i], first + i);
    }
}

static void search_rows(const void *argument, Chunk band) {
    const Search *s = argument;
    const KeepNearest op = *s->op;
    const int64_t width = s->columns.end - s->columns.first, run = (int64_t)GROUP * LANES;
    const int64_t first = op.first_column + s->columns.first;
    float *maxima = s->maxima + band.index * width;
    for (int64_t c = 0; c < width; c++) maxima[c] = -INFINITY;
    for (int64_t r = band.first; r < band.end; r++) {
        const float *cosines = op.cosines + r * op.columns + s->columns.first;
        Neighbour *list = op.of_rows + r * op.row_k;
        int64_t c = 0;
        for (; c + run <= width; c += run) {
            Vec greatest = vec_set(-INFINITY);
            EACH (v, GROUP) {
                const int64_t at = c + v * LANES;
                const Vec x = vec_load(cosines + at);
                vec_store(maxima + at, vec_max(x, vec_load(maxima + at)));
                greatest = vec_max(x, greatest);
            }
            if (vec_any_above(greatest, vec_set(list[op.row_k - 1].cosine)))
                offer_run(list, op.row_k, cosines + c, run, first + c);
        }
        offer_run(list, op.row_k, cosines + c, width - c, first + c);
        for (; c < width; c++)
            if (cosines[c] > maxima[c]) maxima[c] = cosines[c];
    }
}

/* The last cosines of the lists of `count` columns. Nothing is above those of the other lanes. */
INLINE Vec thresholds(const Neighbour *lists, int64_t k, int64_t count) {
    Vec last = vec_set(INFINITY);
    for (int64_t i = 0; i < count; i++) last[i] = lists[(i + 1) * k - 1].cosine;
    return last;
}

static void search_columns(const void *argument, Chunk strip) {
    const Search *s = argument;
    const KeepNearest op = *s->op;
    const int64_t width = s->columns.end - s->columns.first, k = op.column_k;
    for (int64_t c = strip.first; c < strip.end; c += LANES) {
        const int64_t count = min_i64(LANES, strip.end - c), column = s->columns.first + c;
        Neighbour *lists = op.of_columns + column * k;
        Vec last = thresholds(lists, k, count);
        for (int64_t band = 0; band * s->band < op.rows; band++) {
            if (!vec_any_above(vec_get(s->maxima + band * width + c, count), last)) continue;
            const Span rows = span_of(band, s->band, op.rows);
            for (int64_t r = rows.first; r < rows.end; r++) {
                const float *cosines = op.cosines + r * op.columns + column;
                if (!vec_any_above(vec_get(cosines, count), last)) continue;
                for (int64_t i = 0; i < count; i++)
                    offer_neighbour(lists + i * k, k, cosines[i], op.first_row + r);
                last = thresholds(lists, k, count);
            }
        }
    }
}

void ISA(keep_nearest)(Device *device, const KeepNearest *op) {
    for (int64_t i = 0; i * SPAN < op->columns; i++) {
        const Span columns = span_of(i, SPAN, op->columns);
        const int64_t width = columns.end - columns.first;
        const Search s = {.op = op,
                          .columns = columns,
                          .band = BAND * divide_up(op->rows, BAND * (CPU_PARTIALS / width)),
                          .maxima = ((Cpu *)device)->partials};
        cpu_run(device, op->rows, s.band, search_rows, &s);
        cpu_run(device, width, STRIP, search_columns, &s);
    }
}
