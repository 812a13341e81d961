/* A small matrix goes through the whole iteration on one thread, in that thread's cache, beside the
 * others of its batch. A large one has all the threads for each matmul. The Gram matrix and its
 * square are symmetric, so only a triangle of each is computed. */
#include "kernels/muon.h"
#include "kernels/cpu/vector/matmul.h"
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"

enum { CHUNK = 8192, MAX_CHUNKS = 1024, SMALL_SIDE = 192 };

typedef struct {
    const Muon *op;
    MuonMatrix matrix;
    Device *device; /* NULL for a small matrix */
    int64_t count, side;
    double *partials;
    float *x, *next;                      /* [rows, columns] */
    float *gram, *factor, *total, *spare; /* [side, side] */
    float *transposed;                    /* a small X, for matmul_in_cache */
    float scale;                          /* to a norm of 1 */
} Iteration;

static void update_momenta(const void *argument, Chunk chunk) {
    const Iteration w = *(const Iteration *)argument;
    const float factor = w.op->state->gradient_factor, momentum = w.op->momentum;
    Vec squares = {0};
    for (int64_t i = chunk.first, left = chunk.end - i; left > 0; i += LANES, left -= LANES) {
        const Vec g = vec_get(w.matrix.gradients + i, left) * factor;
        const Vec m = g + momentum * (vec_get(w.matrix.momenta + i, left) - g);
        const Vec x = g + momentum * (m - g);
        squares = vec_fma(x, x, squares);
        vec_put(w.matrix.momenta + i, m, left);
        vec_put(w.x + i, x, left);
    }
    w.partials[chunk.index] = vec_sum(squares);
}

static void normalise(const void *argument, Chunk chunk) {
    const Iteration *w = argument;
    row_scale(w->x + chunk.first, w->scale, chunk.end - chunk.first);
}

static void update_weights(const void *argument, Chunk chunk) {
    const Iteration w = *(const Iteration *)argument;
    const float decay = muon_decay(w.op), step = muon_step(w.op, &w.matrix);
    for (int64_t i = chunk.first, left = chunk.end - i; left > 0; i += LANES, left -= LANES) {
        const Vec weights =
            vec_get(w.matrix.weights + i, left) * decay - vec_get(w.x + i, left) * step;
        vec_put(w.matrix.weights + i, weights, left);
        if (w.matrix.compute_weights) vec_put((float *)w.matrix.compute_weights + i, weights, left);
    }
}

static void swap(float **a, float **b) {
    float *kept = *a;
    *a = *b;
    *b = kept;
}

static void for_chunks(const Iteration *w, int64_t size, PoolTask *task) {
    if (w->device)
        cpu_run(w->device, w->count, size, task, w);
    else
        for (int64_t i = 0; i * size < w->count; i++)
            task(w, (Chunk){.index = i, .first = i * size, .end = span_of(i, size, w->count).end});
}

static void multiply(const Iteration *w, const Matmul *matmul) {
    if (w->device)
        matmul_run(w->device, matmul);
    else
        matmul_in_cache(matmul, w->transposed);
}

/* c = a b, for matrices of [side, side] */
static Matmul square_matmul(const Iteration *w, float *c, const float *a, const float *b) {
    return (Matmul){
        .rows = w->side, .columns = w->side, .depth = w->side, .a.data = a, .b.data = b, .c = c};
}

static bool is_tall(const Iteration *w) {
    return w->op->rows > w->op->columns;
}

static void multiply_squares(const Iteration *w, float *c, const float *a, const float *b) {
    const Matmul matmul = square_matmul(w, c, a, b);
    multiply(w, &matmul);
}

static void compute_gram(const Iteration *w) {
    Matmul matmul = square_matmul(w, w->gram, w->x, w->x);
    matmul.depth = w->count / w->side;
    matmul.a.transposed = is_tall(w);
    matmul.b.transposed = !matmul.a.transposed;
    matmul.symmetric = true;
    multiply(w, &matmul);
}

static void finish_factor(const void *context, int64_t offset, int64_t count) {
    const Iteration *w = context;
    for (int64_t i = offset, left = count; left > 0; i += LANES, left -= LANES)
        vec_put(w->factor + i,
                vec_get(w->factor + i, left) * MUON_C + vec_get(w->gram + i, left) * MUON_B, left);
    const int64_t diagonal = offset / w->side * (w->side + 1);
    if (diagonal >= offset && diagonal < offset + count) w->factor[diagonal] += MUON_A;
}

/* factor = a + b G + c G G */
static void compute_factor(const Iteration *w, bool symmetric) {
    Matmul matmul = square_matmul(w, w->factor, w->gram, w->gram);
    matmul.symmetric = symmetric;
    matmul.epilogue = finish_factor;
    matmul.context = w;
    multiply(w, &matmul);
}

/* Multiplies X by a square, on its short side. */
static void transform(Iteration *w, const float *square) {
    const bool tall = is_tall(w);
    multiply(w, &(Matmul){.rows = w->op->rows,
                          .columns = w->op->columns,
                          .depth = w->side,
                          .a = {.data = tall ? w->x : square},
                          .b = {.data = tall ? square : w->x},
                          .c = w->next});
    swap(&w->x, &w->next);
}

/* A round turns G into factor x G x factor, so X itself need only be multiplied once, by the
 * product of the factors. That halves the work for an MLP's matrices. It needs float32: the
 * rounding of G grows twelvefold in each round. So the later squares are symmetric only roughly,
 * and mirroring them would make the error of a low rank many times as large. */
static void iterate_on_squares(Iteration *w) {
    compute_gram(w);
    for (int round = 0; round < MUON_ROUNDS; round++) {
        compute_factor(w, round == 0);
        if (round < MUON_ROUNDS - 1) {
            multiply_squares(w, w->spare, w->factor, w->gram);
            multiply_squares(w, w->gram, w->spare, w->factor);
        }
        if (round > 0) multiply_squares(w, w->spare, w->factor, w->total);
        swap(&w->total, round > 0 ? &w->spare : &w->factor);
    }
    transform(w, w->total);
}

static void iterate_on_matrix(Iteration *w) {
    for (int round = 0; round < MUON_ROUNDS; round++) {
        compute_gram(w);
        compute_factor(w, true);
        transform(w, w->factor);
    }
}

static Iteration iteration_in(float *scratch, const Muon *op, int64_t matrix) {
    Iteration w = {.op = op,
                   .matrix = op->matrices[matrix],
                   .count = op->rows * op->columns,
                   .side = muon_side(op->rows, op->columns),
                   .x = scratch};
    const int64_t square = muon_padded(w.side * w.side);
    w.next = w.x + muon_padded(w.count);
    w.gram = w.next + muon_padded(w.count);
    w.factor = w.gram + square;
    w.total = w.factor + square;
    w.spare = w.total + square;
    return w;
}

static void update_matrix(Iteration *w) {
    const int64_t size = CHUNK * divide_up(w->count, (int64_t)CHUNK * MAX_CHUNKS);
    for_chunks(w, size, update_momenta);
    double squares = 0;
    for (int64_t i = 0; i * size < w->count; i++) squares += w->partials[i];
    w->scale = 1 / fmaxf((float)sqrt(squares), MUON_LEAST_NORM);
    for_chunks(w, size, normalise);
    (w->count >= 2 * w->side * w->side ? iterate_on_squares : iterate_on_matrix)(w);
    for_chunks(w, size, update_weights);
}

static void update_small_matrix(const void *argument, Chunk chunk) {
    const Muon *op = argument;
    double partials[CPU_SCRATCH / CHUNK];
    Iteration w = iteration_in(chunk.scratch, op, chunk.index);
    w.partials = partials;
    w.transposed = chunk.scratch + muon_scratch(op->rows, op->columns);
    update_matrix(&w);
}

/* By the shape alone, since the two ways round differently. */
static bool is_small(const Muon *op) {
    const int64_t transposed = (op->rows + LANES) * op->columns;
    return muon_side(op->rows, op->columns) <= SMALL_SIDE &&
           muon_scratch(op->rows, op->columns) + transposed <= CPU_SCRATCH;
}

void ISA(muon)(Device *device, const Muon *op) {
    if (op->state->skipped) return;
    if (is_small(op)) {
        cpu_run(device, op->count, 1, update_small_matrix, op);
        return;
    }
    for (int i = 0; i < op->count; i++) {
        Iteration w = iteration_in(op->scratch, op, i);
        w.device = device;
        w.partials = ((Cpu *)device)->partials;
        update_matrix(&w);
    }
}
