#include "kernels/muon.h"
#include "kernels/reference/reference.h"

#include <math.h>

/* Element (i, k) of a matrix, or of its transpose if that is the wider. */
static int64_t at(const Muon *op, int64_t i, int64_t k) {
    return op->rows > op->columns ? k * op->columns + i : i * op->columns + k;
}

static void one_round(const Muon *op, const float *x, float *next, float *gram, float *factor) {
    const int64_t M = muon_side(op->rows, op->columns), N = op->rows + op->columns - M;
    for (int64_t i = 0; i < M; i++)
        for (int64_t j = 0; j < M; j++) {
            double sum = 0;
            for (int64_t k = 0; k < N; k++) sum += (double)x[at(op, i, k)] * x[at(op, j, k)];
            gram[i * M + j] = (float)sum;
        }
    for (int64_t i = 0; i < M; i++)
        for (int64_t j = 0; j < M; j++) {
            double sum = 0;
            for (int64_t k = 0; k < M; k++) sum += (double)gram[i * M + k] * gram[k * M + j];
            factor[i * M + j] = (float)(MUON_B * (double)gram[i * M + j] + MUON_C * sum);
        }
    for (int64_t i = 0; i < M; i++)
        for (int64_t j = 0; j < N; j++) {
            double sum = MUON_A * (double)x[at(op, i, j)];
            for (int64_t k = 0; k < M; k++) sum += (double)factor[i * M + k] * x[at(op, k, j)];
            next[at(op, i, j)] = (float)sum;
        }
}

static void update_matrix(const Muon *op, const MuonMatrix *m) {
    const int64_t count = op->rows * op->columns, side = muon_side(op->rows, op->columns);
    float *both[] = {op->scratch, (float *)op->scratch + count}, *gram = both[1] + count;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double g = (double)m->gradients[i] * op->state->gradient_factor;
        m->momenta[i] = (float)(g + op->momentum * (m->momenta[i] - g));
        both[0][i] = (float)(g + op->momentum * (m->momenta[i] - g));
        squares += (double)both[0][i] * both[0][i];
    }

    for (int64_t i = 0; i < count; i++) both[0][i] /= fmaxf((float)sqrt(squares), MUON_LEAST_NORM);
    for (int round = 0; round < MUON_ROUNDS; round++)
        one_round(op, both[round % 2], both[1 - round % 2], gram, gram + side * side);
    for (int64_t i = 0; i < count; i++) {
        m->weights[i] = (float)((double)m->weights[i] * muon_decay(op) -
                                (double)muon_step(op, m) * both[MUON_ROUNDS % 2][i]);
        if (m->compute_weights) ((float *)m->compute_weights)[i] = m->weights[i];
    }
}

void reference_muon(const Muon *op) {
    if (op->state->skipped) return;
    for (int i = 0; i < op->count; i++) update_matrix(op, &op->matrices[i]);
}
