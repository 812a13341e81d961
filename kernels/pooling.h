/* Which rows of a sequence are pooled, and with what weights. Every back end follows this. */
#pragma once

#include "kernels/ops.h"

#include <math.h>

/* Unless the mode is POOL_MAX, the result is the weighted sum of these rows over the divisor. */
typedef struct {
    int64_t first, end;
    int64_t start; /* of the whole sequence */
    bool by_place;
    float divisor;
} PooledRows;

EVERYWHERE PooledRows pooled_rows(const PoolRows *op, int64_t sequence) {
    PooledRows rows;
    rows.start = op->offsets[sequence];
    rows.end = op->offsets[sequence + 1];
    rows.first = rows.start + (op->skips ? op->skips[sequence] : 0);
    if (rows.first >= rows.end || op->mode == POOL_LAST) rows.first = rows.end - 1;
    if (op->mode == POOL_FIRST) rows.end = rows.first + 1;
    rows.by_place = op->mode == POOL_WEIGHTED_MEAN;
    rows.divisor = (float)(rows.end - rows.first);
    if (op->mode == POOL_MEAN_SQRT) rows.divisor = sqrtf(rows.divisor);
    if (rows.by_place) rows.divisor *= (float)(rows.first + 1 + rows.end - 2 * rows.start) / 2;
    return rows;
}

EVERYWHERE float pooled_weight(const PooledRows *rows, int64_t row) {
    return rows->by_place ? (float)(row - rows->start + 1) : 1;
}

/* NaN counts as the greatest, so that pooling does not hide it. */
EVERYWHERE bool replaces_maximum(float value, float maximum) {
    return value > maximum || isnan(value);
}
