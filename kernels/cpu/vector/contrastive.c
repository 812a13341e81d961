/* The contrastive loss. A task takes a panel of rows of one column, a lane for each, and goes once
 * through the opposite side in blocks. So a row's bits depend neither on its neighbours in the
 * panel nor on the share of the step that the call computes. */
#include "kernels/contrastive.h"

#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/tile.h"
#include "kernels/cpu/vector/vector_math.h"
#include "kernels/unit_length.h"

#include <float.h>

/* The rows of a panel and of a block, and the most values of a row that are transposed at once. */
enum { PANEL = TILE_COLUMNS, BLOCK = 16 * TILE_ROWS, SLICE = 4096 };

/* A hash in each lane. */
typedef struct {
    VecBits low, high;
} Hashes;

/* One vector's rows of a panel. */
typedef struct {
    Hashes own, partner;
    Vec inverse_lengths;
} Lanes;

typedef struct {
    Lanes lanes[TILE_VECTORS];
    const Contrastive *op;
    RowSet own, opposite;
    Span span; /* of `own` */
    int64_t translations[PANEL];
    float *transposed; /* [SLICE, PANEL] */
    float *products;   /* [BLOCK, PANEL] */
    /* The present block: rows that follow one another, and how many opposite ones it completes. */
    int64_t first, count, done;
} Panel;

static const float *embedding(const Contrastive *op, int64_t row) {
    return (const float *)op->embeddings + row * op->stride;
}

static int64_t panel_size(const Panel *p) {
    return p->span.end - p->span.first;
}

static int64_t panel_row(const Panel *p, int64_t i) {
    return row_at(&p->own, p->span.first + i);
}

/* How many rows of a set follow one another from `index` on, up to `most`. */
static int64_t run_length(const RowSet *set, int64_t index, int64_t most) {
    return min_i64(set->run - index % set->run, most);
}

static int64_t panels_per_column(const Contrastive *op) {
    return divide_up(own_rows(op, 0).count, PANEL);
}

static void set_hash(Hashes *hashes, int64_t lane, uint64_t hash) {
    hashes->low[lane] = (uint32_t)hash;
    hashes->high[lane] = (uint32_t)(hash >> 32);
}

static void open_panel(Panel *p, const Contrastive *op, Chunk chunk) {
    const int64_t panels = panels_per_column(op), column = chunk.index / panels;
    *p = (Panel){.op = op,
                 .own = own_rows(op, column),
                 .opposite = opposite_rows(op, column),
                 .transposed = chunk.scratch,
                 .products = chunk.scratch + (int64_t)SLICE * PANEL};
    p->span = span_of(chunk.index % panels, PANEL, p->own.count);
    for (int64_t i = 0; i < panel_size(p); i++) {
        const int64_t row = panel_row(p, i);
        Lanes *lanes = &p->lanes[i / LANES];
        set_hash(&lanes->own, i % LANES, op->tags[row].own);
        set_hash(&lanes->partner, i % LANES, op->tags[row].partner);
        lanes->inverse_lengths[i % LANES] = op->inverse_lengths[row];
        p->translations[i] = translation_of(op, row);
    }
}

static void transpose_slice(const Panel *p, int64_t first, int64_t depth) {
    memset(p->transposed, 0, (size_t)(depth * PANEL) * sizeof(float));
    for (int64_t i = 0; i < panel_size(p); i++) {
        const float *x = embedding(p->op, panel_row(p, i)) + first;
        for (int64_t c = 0; c < depth; c++) p->transposed[c * PANEL + i] = x[c];
    }
}

/* Moves to the next block, if there is one, and leaves its dot products with the panel. */
static bool next_block(Panel *p) {
    const Contrastive *op = p->op;
    if (p->done == p->opposite.count) return false;
    p->first = row_at(&p->opposite, p->done);
    p->count = run_length(&p->opposite, p->done, BLOCK);
    for (int64_t c = 0; c < op->width; c += SLICE) {
        const int64_t depth = min_i64(SLICE, op->width - c);
        if (p->done == 0 || op->width > SLICE) transpose_slice(p, c, depth);
        tile_multiply(&(Tile){.rows = p->count,
                              .columns = PANEL,
                              .depth = depth,
                              .a = embedding(op, p->first) + c,
                              .a_row = op->stride,
                              .a_step = 1,
                              .b = p->transposed,
                              .b_step = PANEL,
                              .start = c > 0 ? p->products : NULL,
                              .start_row = PANEL,
                              .c = p->products,
                              .c_row = PANEL});
    }
    p->done += p->count;
    return true;
}

INLINE VecInt equals(const Hashes *hashes, uint64_t hash) {
    return ((hashes->low ^ (uint32_t)hash) | (hashes->high ^ (uint32_t)(hash >> 32))) == 0;
}

/* is_left_out, in each lane. */
INLINE VecInt left_out(const Lanes *lanes, SentenceTag tag) {
    if (tag.own == 0) return ~(VecInt){0};
    return equals(&lanes->own, 0) | equals(&lanes->own, tag.own) |
           equals(&lanes->own, tag.partner) | equals(&lanes->partner, tag.own) |
           equals(&lanes->partner, tag.partner);
}

/* Between one row of the block and one vector's rows of the panel. */
typedef struct {
    Vec cosines, logits;
    VecInt paired;
} Scores;

/* For each lane, the place of its translation in the block; or -1. */
INLINE VecInt places_of_translations(const Panel *p, int64_t v) {
    VecInt places = ~(VecInt){0};
    for (int64_t i = 0; i < min_i64(LANES, panel_size(p) - v * LANES); i++) {
        const int64_t place = p->translations[v * LANES + i] - p->first;
        if (place >= 0 && place < p->count) places[i] = (int32_t)place;
    }
    return places;
}

INLINE float *products_at(const Panel *p, int64_t j, int64_t v) {
    return p->products + j * PANEL + v * LANES;
}

INLINE Scores score(const Panel *p, int64_t j, int64_t v, VecInt places) {
    const Contrastive *op = p->op;
    const Lanes *lanes = &p->lanes[v];
    const Vec cosines = vec_load(products_at(p, j, v)) *
                        (lanes->inverse_lengths * op->inverse_lengths[p->first + j]);
    const VecInt paired = places == (int32_t)j;
    const Vec logits = vec_select(paired, cosines - op->margin, cosines) * op->scale;
    const VecInt out = left_out(lanes, op->tags[p->first + j]) & ~paired;
    return (Scores){.cosines = cosines,
                    .logits = vec_select(out, vec_set(-INFINITY), logits),
                    .paired = paired};
}

static void measure_rows(const void *argument, Chunk rows) {
    const Contrastive *op = argument;
    for (int64_t r = rows.first; r < rows.end; r++)
        op->inverse_lengths[r] =
            inverse_length(row_dot(embedding(op, r), embedding(op, r), op->width));
}

/* A softmax in each lane, of the blocks so far. */
typedef struct {
    Vec largest, sum, translation_logit;
} Softmax;

static void add_block(Softmax *softmax, const Panel *p, int64_t v) {
    const VecInt places = places_of_translations(p, v);
    Vec largest = softmax->largest, sum = {0};
    for (int64_t j = 0; j < p->count; j++) {
        const Scores s = score(p, j, v, places);
        softmax->translation_logit = vec_select(s.paired, s.logits, softmax->translation_logit);
        largest = vec_max(s.logits, largest);
        vec_store(products_at(p, j, v), s.logits);
    }
    for (int64_t j = 0; j < p->count; j++) sum += vec_exp(vec_load(products_at(p, j, v)) - largest);
    softmax->sum = softmax->sum * vec_exp(softmax->largest - largest) + sum;
    softmax->largest = largest;
}

static void choose(const void *argument, Chunk chunk) {
    Panel p;
    open_panel(&p, argument, chunk);
    Softmax softmaxes[TILE_VECTORS];
    EACH (v, TILE_VECTORS) softmaxes[v] = (Softmax){.largest = vec_set(-FLT_MAX)};
    while (next_block(&p))
        for (int64_t v = 0; v < TILE_VECTORS; v++) add_block(&softmaxes[v], &p, v);
    for (int64_t i = 0; i < panel_size(&p); i++) {
        const Softmax *s = &softmaxes[i / LANES];
        record_choice(p.op, panel_row(&p, i), s->largest[i % LANES], s->sum[i % LANES],
                      s->translation_logit[i % LANES]);
    }
}

void ISA(contrastive_forward)(Device *device, const Contrastive *op) {
    cpu_run(device, op->batches * op->columns * op->batch, 4 * rows_per_task(op->width),
            measure_rows, op);
    cpu_run(device, 2 * panels_per_column(op), 1, choose, op);
}

static float *gradient_of(const ContrastiveBackward *op, int64_t row) {
    const Contrastive *f = &op->forward;
    return (float *)op->d_embeddings + (row - f->first * f->columns * f->batch) * f->stride;
}

/* Replaces each product by the factor of the block's row in the gradient of the panel's, from the
 * losses of both. `along` gets the sum of the cosines times their gradients. */
static void weigh_block(const Panel *p, float factor, const float *log_sum_exp, Vec *along) {
    float opposite[BLOCK];
    for (int64_t j = 0; j < p->count; j++) opposite[j] = log_sum_exp_of(p->op, p->first + j);
    for (int64_t v = 0; v < TILE_VECTORS; v++) {
        const VecInt places = places_of_translations(p, v);
        const Vec own = vec_load(log_sum_exp + v * LANES);
        Vec sum = {0};
        for (int64_t j = 0; j < p->count; j++) {
            const Scores s = score(p, j, v, places);
            const Vec chosen = vec_exp(s.logits - own) + vec_exp(s.logits - opposite[j]);
            const Vec d = vec_select(s.paired, chosen - 2, chosen) * factor;
            sum += d * s.cosines;
            vec_store(products_at(p, j, v),
                      d * p->lanes[v].inverse_lengths * p->op->inverse_lengths[p->first + j]);
        }
        along[v] += sum;
    }
}

static void add_weighted_block(const ContrastiveBackward *op, const Panel *p) {
    const Contrastive *f = p->op;
    for (int64_t i = 0, rows; i < panel_size(p); i += rows) {
        rows = run_length(&p->own, p->span.first + i, panel_size(p) - i);
        float *d = gradient_of(op, panel_row(p, i));
        tile_multiply(&(Tile){.rows = rows,
                              .columns = f->width,
                              .depth = p->count,
                              .a = p->products + i,
                              .a_row = 1,
                              .a_step = PANEL,
                              .b = embedding(f, p->first),
                              .b_step = f->stride,
                              .start = d,
                              .start_row = f->stride,
                              .c = d,
                              .c_row = f->stride});
    }
}

static void differentiate(const void *argument, Chunk chunk) {
    const ContrastiveBackward *op = argument;
    const Contrastive *f = &op->forward;
    Panel p;
    open_panel(&p, f, chunk);
    float log_sum_exp[PANEL] = {0};
    for (int64_t i = 0; i < panel_size(&p); i++)
        log_sum_exp[i] = log_sum_exp_of(f, panel_row(&p, i));
    Vec along[TILE_VECTORS] = {0};
    while (next_block(&p)) {
        weigh_block(&p, op->weight * op->state->loss_scale * f->scale, log_sum_exp, along);
        add_weighted_block(op, &p);
    }
    for (int64_t i = 0; i < panel_size(&p); i++) {
        const int64_t row = panel_row(&p, i);
        const float inverse = f->inverse_lengths[row];
        row_add(gradient_of(op, row), radial_factor(along[i / LANES][i % LANES], inverse) * inverse,
                embedding(f, row), f->width);
    }
}

void ISA(contrastive_backward)(Device *device, const ContrastiveBackward *op) {
    cpu_run(device, op->forward.columns * panels_per_column(&op->forward), 1, differentiate, op);
}
