/* Muon's Newton-Schulz iteration, with the constants of torch.optim.Muon. For a matrix X with no
 * more rows than columns, and its Gram matrix G = X X', a round is X = (a + b G + c G G) X. It
 * keeps the singular vectors, and moves the singular values towards 1. */
#pragma once

#include "kernels/ops.h"

enum { MUON_ROUNDS = 5 };
#define MUON_A 3.4445F
#define MUON_B (-4.775F)
#define MUON_C 2.0315F
#define MUON_LEAST_NORM 1e-7F

/* The side of the Gram matrix. */
EVERYWHERE int64_t muon_side(int64_t rows, int64_t columns) {
    return rows < columns ? rows : columns;
}

/* Each matrix in scratch is padded to this many elements. */
EVERYWHERE int64_t muon_padded(int64_t count) {
    return (count + 127) / 128 * 128;
}

/* For one matrix on a CPU, in elements: two matrices like X and then four like G. */
EVERYWHERE int64_t muon_scratch(int64_t rows, int64_t columns) {
    const int64_t side = muon_side(rows, columns);
    return 2 * muon_padded(rows * columns) + 4 * muon_padded(side * side);
}

/* In elements of the compute type. A GPU has two like X and two like G for each matrix. */
static inline int64_t muon_device_scratch(const Device *device, int64_t rows, int64_t columns,
                                          int count) {
    const int64_t side = muon_side(rows, columns);
    return device->is_gpu ? 2 * (muon_padded(rows * columns) + muon_padded(side * side)) * count
                          : muon_scratch(rows, columns);
}

/* weights = decay x weights - step x the orthogonalised momentum */
EVERYWHERE float muon_decay(const Muon *op) {
    return (float)(1 - op->state->lr.muon * op->weight_decay);
}

EVERYWHERE float muon_step(const Muon *op, const MuonMatrix *matrix) {
    return (float)(op->state->lr.muon * matrix->lr_factor);
}
