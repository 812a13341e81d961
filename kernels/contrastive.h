/* Where the embeddings of a contrastive step lie, for the fast back ends. A row is an index into
 * [batches, columns, batch]. */
#pragma once

#include "kernels/ops.h"

#include <math.h>

/* The rows of some neighbouring columns in some micro-batches, numbered from 0. */
typedef struct {
    int64_t count;
    int64_t first_row;
    int64_t run, period; /* so many rows follow one another, once in so many */
} RowSet;

EVERYWHERE RowSet row_set(const Contrastive *op, int64_t first_batch, int64_t end_batch,
                          int64_t first_column, int64_t end_column) {
    RowSet set;
    set.run = (end_column - first_column) * op->batch;
    set.period = op->columns * op->batch;
    set.count = (end_batch - first_batch) * set.run;
    set.first_row = first_batch * set.period + first_column * op->batch;
    return set;
}

/* The call's own share of a column. */
EVERYWHERE RowSet own_rows(const Contrastive *op, int64_t column) {
    return row_set(op, op->first, op->end, column, column + 1);
}

/* What a column is compared with: for the sources all the rest, and for the rest the sources. */
EVERYWHERE RowSet opposite_rows(const Contrastive *op, int64_t column) {
    return row_set(op, 0, op->batches, column == 0 ? 1 : 0, column == 0 ? op->columns : 1);
}

EVERYWHERE int64_t row_at(const RowSet *set, int64_t index) {
    return set->first_row + index / set->run * set->period + index % set->run;
}

EVERYWHERE int64_t column_of(const Contrastive *op, int64_t row) {
    return row / op->batch % op->columns;
}

/* The other row of its pair; -1 for a hard negative. */
EVERYWHERE int64_t translation_of(const Contrastive *op, int64_t row) {
    const int64_t column = column_of(op, row);
    if (column == 2) return -1;
    return column == 0 ? row + op->batch : row - op->batch;
}

/* The place of a source or a target in [batches, 2, batch]. */
EVERYWHERE int64_t chooser_index(const Contrastive *op, int64_t row) {
    const int64_t period = op->columns * op->batch;
    return row / period * 2 * op->batch + row % period;
}

/* A hard negative chooses nothing, so all its probabilities are 0. */
EVERYWHERE float log_sum_exp_of(const Contrastive *op, int64_t row) {
    return column_of(op, row) == 2 ? INFINITY : op->log_sum_exp[chooser_index(op, row)];
}

/* Records a chooser's softmax, given its largest logit and the sum of e^(logit - largest). */
EVERYWHERE void record_choice(const Contrastive *op, int64_t row, float largest, float sum,
                              float translation_logit) {
    const int64_t at = chooser_index(op, row);
    op->log_sum_exp[at] = largest + logf(sum);
    op->losses[at - op->first * 2 * op->batch] = largest - translation_logit + logf(sum);
}

/* For two sentences that are not a pair. The order does not matter. */
EVERYWHERE bool is_left_out(SentenceTag a, SentenceTag b) {
    return a.own == 0 || b.own == 0 || a.own == b.own || a.own == b.partner || a.partner == b.own ||
           a.partner == b.partner;
}
