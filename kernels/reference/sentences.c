/* What sentence encoders add: moving rows, and the losses on each sentence or pair. */
#include "kernels/dropout.h"
#include "kernels/reference/reference.h"

#include <math.h>

void reference_gather_add(const GatherAdd *op) {
    const float *in = op->in, *base = op->base;
    float *out = op->out;
    const int64_t C = op->width;
    for (int64_t r = 0; r < op->rows; r++)
        for (int64_t c = 0, from = op->from ? op->from[r] : r; c < C; c++)
            out[r * C + c] = (base ? base[r * C + c] : 0) +
                             (from < 0 ? 0
                                       : in[from * (C + op->in_gap) + c] *
                                             dropout_factor(&op->dropout, r, 0, c));
}

static double element(const SentenceLoss *op, int64_t i, int64_t c) {
    return ((const float *)op->embeddings)[i * op->width + c];
}

static double length(const SentenceLoss *op, int64_t i) {
    double squares = 0;
    for (int64_t c = 0; c < op->width; c++) squares += element(op, i, c) * element(op, i, c);
    return fmax(sqrt(squares), KOLEO_EPSILON);
}

static double unit(const SentenceLoss *op, int64_t i, int64_t c) {
    return op->units[i * op->width + c];
}

static int32_t find_nearest(const SentenceLoss *op, int64_t i) {
    int64_t first = i / op->pairs * op->pairs, nearest = i;
    double best = -INFINITY;
    for (int64_t j = first; j < first + op->pairs; j++) {
        double similarity = 0;
        for (int64_t c = 0; c < op->width; c++) similarity += unit(op, i, c) * unit(op, j, c);
        if (j == i || !(similarity > best)) continue;
        best = similarity;
        nearest = j;
    }
    return (int32_t)nearest;
}

static double gap(const SentenceLoss *op, int64_t i, int64_t c) {
    return unit(op, i, c) - unit(op, op->nearest[i], c) + KOLEO_EPSILON;
}

/* Leaves in `factors` what the gap is multiplied by to give the gradient of the spread. */
static void measure_spread(const SentenceLoss *op, int64_t i) {
    double squares = 0;
    bool apart = false;
    for (int64_t c = 0; c < op->width; c++) {
        squares += gap(op, i, c) * gap(op, i, c);
        apart |= unit(op, i, c) != unit(op, op->nearest[i], c);
    }
    double distance = sqrt(squares);
    op->spread[i] = op->pairs > 1 ? (float)-log(distance + KOLEO_EPSILON) : 0;
    op->factors[i] = apart ? (float)(-1 / (distance * (distance + KOLEO_EPSILON))) : 0;
}

/* Of the sum of the spreads, by unit vector i: its own, and those that it is nearest to. */
static double d_unit(const SentenceLoss *op, int64_t i, int64_t c) {
    double d = op->factors[i] * gap(op, i, c);
    for (int64_t j = 0; j < 2 * op->pairs; j++)
        if (op->nearest[j] == i) d -= op->factors[j] * gap(op, j, c);
    return d;
}

void reference_sentence_loss(const SentenceLoss *op) {
    const int64_t N = op->pairs, C = op->width;
    for (int64_t i = 0; i < N; i++) {
        double squares = 0;
        for (int64_t c = 0; c < C; c++)
            squares += pow(element(op, i, c) - element(op, N + i, c), 2);
        op->alignment[i] = (float)(squares / (double)C);
    }
    for (int64_t i = 0; i < 2 * N; i++)
        for (int64_t c = 0; c < C; c++)
            op->units[i * C + c] = (float)(element(op, i, c) / length(op, i));
    for (int64_t i = 0; i < 2 * N; i++) {
        op->nearest[i] = find_nearest(op, i);
        measure_spread(op, i);
    }
    for (int64_t i = 0; op->state && i < 2 * N; i++) {
        double along = 0;
        for (int64_t c = 0; c < C; c++) along += d_unit(op, i, c) * unit(op, i, c);
        for (int64_t c = 0; c < C; c++) {
            double spread = (d_unit(op, i, c) - along * unit(op, i, c)) / length(op, i);
            double alignment =
                2 * (element(op, i, c) - element(op, (i + N) % (2 * N), c)) / (double)C;
            ((float *)op->d_embeddings)[i * C + c] =
                (float)(op->state->loss_scale *
                        (op->alignment_weight * alignment + op->spread_weight * spread));
        }
    }
}

void reference_squared_error(const SquaredError *op) {
    const int64_t C = op->width;
    for (int64_t r = 0; r < op->rows; r++) {
        const float *values = (const float *)op->values + r * C;
        const float *targets = (const float *)op->targets + r % op->target_rows * C;
        double squares = 0;
        for (int64_t c = 0; c < C; c++) {
            const double difference = (double)values[c] - targets[c];
            squares += difference * difference;
            if (op->state)
                ((float *)op->d_values)[r * C + c] =
                    (float)(2 * difference / (double)C * op->weight * op->state->loss_scale);
        }
        op->losses[r] = (float)(squares / (double)C);
    }
}
