/* The losses on each sentence or pair. SentenceLoss is three loops with a task for each embedding.
 * Each pair of its `factors` is 1 / length, and what turns the gap to the nearest neighbour into
 * its gradient. */
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"

static const float *embedding(const SentenceLoss *op, int64_t i) {
    return (const float *)op->embeddings + i % (2 * op->pairs) * op->width;
}

static float *unit(const SentenceLoss *op, int64_t i) {
    return op->units + i * op->width;
}

/* to = a - b + shift */
static void subtract(float *to, const float *a, const float *b, float shift, int64_t count) {
    for (int64_t c = 0, left = count; left > 0; c += LANES, left -= LANES)
        vec_put(to + c, vec_get(a + c, left) - vec_get(b + c, left) + shift, left);
}

static void normalise(const void *argument, Chunk chunk) {
    const SentenceLoss *op = argument;
    const int64_t i = chunk.index, C = op->width;
    const float *x = embedding(op, i);
    op->factors[2 * i] = 1 / fmaxf(sqrtf(row_dot(x, x, C)), KOLEO_EPSILON);
    memcpy(unit(op, i), x, (size_t)C * sizeof *x);
    row_scale(unit(op, i), op->factors[2 * i], C);
    if (i >= op->pairs) return;
    subtract(chunk.scratch, x, embedding(op, i + op->pairs), 0, C);
    op->alignment[i] = row_dot(chunk.scratch, chunk.scratch, C) / (float)C;
}

static void measure_spread(const void *argument, Chunk chunk) {
    const SentenceLoss *op = argument;
    const int64_t i = chunk.index, C = op->width, first = i / op->pairs * op->pairs;
    int64_t nearest = i;
    float best = -INFINITY;
    for (int64_t j = first; j < first + op->pairs; j++) {
        float similarity = row_dot(unit(op, i), unit(op, j), C);
        if (j == i || !(similarity > best)) continue;
        best = similarity;
        nearest = j;
    }
    subtract(chunk.scratch, unit(op, i), unit(op, nearest), 0, C);
    const bool apart = row_dot(chunk.scratch, chunk.scratch, C) > 0;
    subtract(chunk.scratch, unit(op, i), unit(op, nearest), KOLEO_EPSILON, C);
    const float distance = sqrtf(row_dot(chunk.scratch, chunk.scratch, C));
    op->nearest[i] = (int32_t)nearest;
    op->spread[i] = op->pairs > 1 ? -logf(distance + KOLEO_EPSILON) : 0;
    op->factors[2 * i + 1] = apart ? -1 / (distance * (distance + KOLEO_EPSILON)) : 0;
}

static void differentiate(const void *argument, Chunk chunk) {
    const SentenceLoss *op = argument;
    const int64_t i = chunk.index, C = op->width, first = i / op->pairs * op->pairs;
    const float scale = op->state->loss_scale;
    float *d = (float *)op->d_embeddings + i * C;
    memset(d, 0, (size_t)C * sizeof *d);
    for (int64_t j = first; j < first + op->pairs; j++) {
        if (j != i && op->nearest[j] != i) continue;
        subtract(chunk.scratch, unit(op, j), unit(op, op->nearest[j]), KOLEO_EPSILON, C);
        row_add(d, j == i ? op->factors[2 * j + 1] : -op->factors[2 * j + 1], chunk.scratch, C);
    }
    row_add(d, -row_dot(d, unit(op, i), C), unit(op, i), C);
    row_scale(d, scale * op->spread_weight * op->factors[2 * i], C);
    subtract(chunk.scratch, embedding(op, i), embedding(op, i + op->pairs), 0, C);
    row_add(d, scale * op->alignment_weight * 2 / (float)C, chunk.scratch, C);
}

void ISA(sentence_loss)(Device *device, const SentenceLoss *op) {
    cpu_run(device, 2 * op->pairs, 1, normalise, op);
    cpu_run(device, 2 * op->pairs, 1, measure_spread, op);
    if (op->state) cpu_run(device, 2 * op->pairs, 1, differentiate, op);
}

static void squared_error_rows(const void *argument, Chunk rows) {
    const SquaredError *op = argument;
    const int64_t C = op->width;
    for (int64_t r = rows.first; r < rows.end; r++) {
        subtract(rows.scratch, (const float *)op->values + r * C,
                 (const float *)op->targets + r % op->target_rows * C, 0, C);
        op->losses[r] = row_dot(rows.scratch, rows.scratch, C) / (float)C;
        if (op->state)
            row_copy((float *)op->d_values + r * C,
                     op->state->loss_scale * op->weight * 2 / (float)C, rows.scratch, C);
    }
}

void ISA(squared_error)(Device *device, const SquaredError *op) {
    cpu_run(device, op->rows, rows_per_task(op->width), squared_error_rows, op);
}
