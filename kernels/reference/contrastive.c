/* The contrastive loss, one chooser at a time. A row is an index into [batches, columns, batch]. */
#include "kernels/contrastive.h"

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

#include <math.h>

static const float *embedding(const Contrastive *op, int64_t row) {
    return (const float *)op->embeddings + row * op->stride;
}

static int64_t rows_before(const Contrastive *op, int64_t batch) {
    return batch * op->columns * op->batch;
}

static double length(const Contrastive *op, int64_t row) {
    return reference_length(embedding(op, row), op->width);
}

static bool chooses_among(const Contrastive *op, int64_t chooser, int64_t candidate) {
    const int64_t from = column_of(op, chooser), to = column_of(op, candidate);
    if (from == 2 || (from == 0) == (to == 0)) return false;
    return candidate == translation_of(op, chooser) ||
           !is_left_out(op->tags[chooser], op->tags[candidate]);
}

static double cosine(const Contrastive *op, int64_t a, int64_t b) {
    return reference_dot(embedding(op, a), embedding(op, b), op->width) /
           (length(op, a) * length(op, b));
}

static double logit(const Contrastive *op, int64_t chooser, int64_t candidate) {
    const double margin = candidate == translation_of(op, chooser) ? op->margin : 0;
    return op->scale * (cosine(op, chooser, candidate) - margin);
}

static double log_sum_exp(const Contrastive *op, int64_t chooser) {
    double total = -INFINITY;
    for (int64_t j = 0; j < rows_before(op, op->batches); j++) {
        if (!chooses_among(op, chooser, j)) continue;
        const double next = logit(op, chooser, j);
        total = fmax(total, next) + log1p(exp(-fabs(total - next)));
    }
    return total;
}

void reference_contrastive_forward(const Contrastive *op) {
    for (int64_t i = 0; i < rows_before(op, op->batches); i++)
        op->inverse_lengths[i] = (float)(1 / length(op, i));
    float *loss = op->losses;
    for (int64_t i = rows_before(op, op->first); i < rows_before(op, op->end); i++) {
        if (column_of(op, i) == 2) continue;
        const double total = log_sum_exp(op, i);
        op->log_sum_exp[chooser_index(op, i)] = (float)total;
        *loss++ = (float)(total - logit(op, i, translation_of(op, i)));
    }
}

/* Of a chooser's loss, by its cosine with a candidate. */
static double d_cosine(const Contrastive *op, int64_t chooser, int64_t candidate) {
    if (!chooses_among(op, chooser, candidate)) return 0;
    const double probability = exp(logit(op, chooser, candidate) - log_sum_exp_of(op, chooser));
    return op->scale * (probability - (candidate == translation_of(op, chooser)));
}

/* The sums for this many values of a row are kept at a time. */
enum { SLICE = 4096 };

static void add_gradient(const ContrastiveBackward *op, int64_t i, int64_t first, int64_t count) {
    const Contrastive *f = &op->forward;
    const float *x = embedding(f, i) + first;
    const double x_length = length(f, i);
    double sums[SLICE] = {0};
    for (int64_t j = 0; j < rows_before(f, f->batches); j++) {
        const double d = d_cosine(f, i, j) + d_cosine(f, j, i);
        if (d == 0) continue;
        const float *y = embedding(f, j) + first;
        const double y_length = length(f, j), along = x_length > UNIT_EPSILON ? cosine(f, i, j) : 0;
        for (int64_t c = 0; c < count; c++)
            sums[c] += d * (y[c] / y_length - along * x[c] / x_length) / x_length;
    }
    float *d_x = (float *)op->d_embeddings + (i - rows_before(f, f->first)) * f->stride + first;
    for (int64_t c = 0; c < count; c++)
        d_x[c] = (float)(d_x[c] + sums[c] * op->weight * op->state->loss_scale);
}

void reference_contrastive_backward(const ContrastiveBackward *op) {
    const Contrastive *f = &op->forward;
    for (int64_t i = rows_before(f, f->first); i < rows_before(f, f->end); i++)
        for (int64_t c = 0; c < f->width; c += SLICE)
            add_gradient(op, i, c, f->width - c < SLICE ? f->width - c : SLICE);
}
