#include "kernels/muon.h"

#include "kernels/cpu/vector/matmul.h"
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"

enum { CHUNK = 8192, MAX_CHUNKS = 1024 };

typedef struct {
    Muon op;
    Device *device;
    int64_t count, chunk, side;
    double *partials;
    float *x, *next;                      /* [rows, columns] */
    float *gram, *factor, *total, *spare; /* [side, side] */
    float scale;                          /* to a norm of 1 */
} Work;

static void blend_momenta(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const Work w = *(const Work *)argument;
    const Span span = span_of(index, w.chunk, w.count);
    const float factor = w.op.state->gradient_factor;
    Vec squares = {0};
    for (int64_t i = span.first, left = span.end - i; left > 0; i += LANES, left -= LANES) {
        const Vec g = vec_get(w.op.gradients + i, left) * factor;
        const Vec m = g + w.op.momentum * (vec_get(w.op.momenta + i, left) - g);
        const Vec x = g + w.op.momentum * (m - g);
        squares = vec_fma(x, x, squares);
        vec_put(w.op.momenta + i, m, left);
        vec_put(w.x + i, x, left);
    }
    w.partials[index] = vec_sum(squares);
}

static void normalise(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const Work *w = argument;
    const Span span = span_of(index, w->chunk, w->count);
    row_scale(w->x + span.first, w->scale, span.end - span.first);
}

static void take_step(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const Work w = *(const Work *)argument;
    const Span span = span_of(index, w.chunk, w.count);
    const float decay = muon_decay(&w.op), step = muon_step(&w.op);
    for (int64_t i = span.first, left = span.end - i; left > 0; i += LANES, left -= LANES) {
        const Vec weights = vec_get(w.op.weights + i, left) * decay - vec_get(w.x + i, left) * step;
        vec_put(w.op.weights + i, weights, left);
        if (w.op.narrow) vec_put((float *)w.op.narrow + i, weights, left);
    }
}

static void swap(float **a, float **b) {
    float *kept = *a;
    *a = *b;
    *b = kept;
}

static void multiply_squares(const Work *w, float *c, const float *a, const float *b) {
    ISA(product_run)(w->device, &(Product){w->side, w->side, w->side, {a}, {b}, c});
}

static void find_gram(const Work *w) {
    const bool tall = w->op.rows > w->op.columns;
    ISA(product_run)
    (w->device,
     &(Product){w->side, w->side, w->count / w->side, {w->x, tall}, {w->x, !tall}, w->gram});
}

static void finish_factor(const void *context, int64_t offset, int64_t count) {
    const Work *w = context;
    for (int64_t i = offset, left = count; left > 0; i += LANES, left -= LANES)
        vec_put(w->factor + i,
                vec_get(w->factor + i, left) * MUON_C + vec_get(w->gram + i, left) * MUON_B, left);
    const int64_t diagonal = offset / w->side * (w->side + 1);
    if (diagonal >= offset && diagonal < offset + count) w->factor[diagonal] += MUON_A;
}

/* factor = a + b G + c G G */
static void find_factor(const Work *w) {
    ISA(product_run)
    (w->device, &(Product){w->side,
                           w->side,
                           w->side,
                           {w->gram},
                           {w->gram},
                           w->factor,
                           .epilogue = finish_factor,
                           .context = w});
}

/* Multiplies X by a square, on its short side. */
static void transform(Work *w, const float *square) {
    const bool tall = w->op.rows > w->op.columns;
    ISA(product_run)
    (w->device, &(Product){w->op.rows,
                           w->op.columns,
                           w->side,
                           {tall ? w->x : square},
                           {tall ? square : w->x},
                           w->next});
    swap(&w->x, &w->next);
}

/* A round turns G into factor x G x factor, so X itself need only be multiplied once, by the
 * product of the factors. That halves the work for an MLP's matrices. It needs float32: the
 * rounding of G grows twelvefold in each round. */
static void iterate_on_squares(Work *w) {
    find_gram(w);
    for (int round = 0; round < MUON_ROUNDS; round++) {
        find_factor(w);
        if (round < MUON_ROUNDS - 1) {
            multiply_squares(w, w->spare, w->factor, w->gram);
            multiply_squares(w, w->gram, w->spare, w->factor);
        }
        if (round > 0) multiply_squares(w, w->spare, w->factor, w->total);
        swap(&w->total, round > 0 ? &w->spare : &w->factor);
    }
    transform(w, w->total);
}

static void iterate_on_matrix(Work *w) {
    for (int round = 0; round < MUON_ROUNDS; round++) {
        find_gram(w);
        find_factor(w);
        transform(w, w->factor);
    }
}

void ISA(muon)(Device *device, const Muon *op) {
    Work w = {*op,
              device,
              op->rows * op->columns,
              .side = muon_side(op->rows, op->columns),
              .partials = ((Cpu *)device)->partials,
              .x = op->scratch};
    if (op->state->skipped) return;
    w.chunk = CHUNK * divide_up(w.count, (int64_t)CHUNK * MAX_CHUNKS);
    const int64_t chunks = divide_up(w.count, w.chunk), square = muon_padded(w.side * w.side);
    w.next = w.x + muon_padded(w.count);
    w.gram = w.next + muon_padded(w.count);
    w.factor = w.gram + square;
    w.total = w.factor + square;
    w.spare = w.total + square;

    cpu_run(device, chunks, blend_momenta, &w);
    double squares = 0;
    for (int64_t i = 0; i < chunks; i++) squares += w.partials[i];
    w.scale = 1 / fmaxf((float)sqrt(squares), MUON_LEAST_NORM);
    cpu_run(device, chunks, normalise, &w);
    (w.count >= 2 * w.side * w.side ? iterate_on_squares : iterate_on_matrix)(&w);
    cpu_run(device, chunks, take_step, &w);
}
