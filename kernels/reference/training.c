/* The loss and the update. */
#include "kernels/checksum.h"
#include "kernels/clip_and_scale.h"
#include "kernels/reference/reference.h"

#include <math.h>
#include <string.h>

void reference_cross_entropy(const CrossEntropy *op) {
    for (int64_t r = 0; r < op->rows; r++) {
        float *logits = (float *)op->logits + r * op->stride;
        if (op->targets[r] < 0) {
            op->losses[r] = 0;
            for (int64_t c = 0; op->state && c < op->stride; c++) logits[c] = 0;
            continue;
        }
        double max = -INFINITY, sum = 0;
        for (int64_t c = 0; c < op->classes; c++) max = fmax(max, logits[c]);
        for (int64_t c = 0; c < op->classes; c++) sum += exp(logits[c] - max);
        op->losses[r] = (float)(max + log(sum) - logits[op->targets[r]]);
        if (!op->state) continue;

        for (int64_t c = 0; c < op->stride; c++) {
            double d = c < op->classes ? exp(logits[c] - max) / sum - (c == op->targets[r]) : 0;
            logits[c] = (float)(d * op->weight * op->state->loss_scale);
        }
    }
}

static double squares_of(const float *values, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++) squares += (double)values[i] * values[i];
    return squares;
}

void reference_sum_squares(const SumSquares *op) {
    *op->total += squares_of(op->values, op->count);
}

void reference_checksum(const Checksum *op) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < checksum_words(op); i++) {
        uint64_t word;
        memcpy(&word, (const char *)op->memory + (size_t)i * sizeof word, sizeof word);
        sum += checksum_term(word, i);
    }
    checksum_finish(op, sum);
}

void reference_clip_and_scale(const ClipAndScale *op) {
    decide_clip_and_scale(op, squares_of(op->gradients, op->count));
}

void reference_adamw(const AdamW *op) {
    if (op->state->skipped) return;
    const double t = (double)adamw_updates(op), lr = adamw_rate(op);
    for (int64_t i = 0; i < op->count; i++) {
        double g = (double)op->gradients[i] * op->state->gradient_factor;
        double m = op->beta1 * op->first_moments[i] + (1 - op->beta1) * g;
        double v = op->beta2 * op->second_moments[i] + (1 - op->beta2) * g * g;
        double update =
            m / (1 - pow(op->beta1, t)) / (sqrt(v / (1 - pow(op->beta2, t))) + op->epsilon);
        op->first_moments[i] = (float)m;
        op->second_moments[i] = (float)v;
        op->weights[i] = (float)(op->weights[i] * (1 - lr * op->weight_decay) - lr * update);
        if (op->compute_weights) ((float *)op->compute_weights)[i] = op->weights[i];
    }
}
