/* How the cases call the operations of sentence_ops.h. */
#include "kernels/check/case_kinds.h"
#include "kernels/check/case_tensors.h"
#include "kernels/dropout.h"

#include <math.h>
#include <stdlib.h>

static StepState *scaled_state(CaseRun *t) {
    return case_bytes(t, &(StepState){.loss_scale = 8}, sizeof(StepState));
}

/* Rows `to` and `to` + 1 become copies of row `from`, or zeros if that is -1. */
static void copy_twice(CaseRun *t, void *rows, int64_t width, int32_t from, int64_t to) {
    const int32_t *map = case_bytes(t, (int32_t[]){from, from}, sizeof(int32_t[2]));
    CASE_CALL(t, gather_add, GatherAdd, .rows = 2, .width = width, .from = map, .in = rows,
              .out = past(t, rows, to * width));
}

void case_sentences(CaseRun *t, const Case *c) {
    int64_t N = c->sizes[0], C = c->sizes[1];
    t->fp32_tolerance = true;
    StepState *state = scaled_state(t);
    void *embeddings = input(t, 2 * N * C, 2);
    if (c->options & DUPLICATES) copy_twice(t, embeddings, C, 0, 2);
    void *d_embeddings = c->options & MINIMAL ? NULL : output(t, "d_embeddings", 2 * N * C);
    float *alignment = case_output(t, "alignment", ELEMENT_FLOAT, N);
    float *spread = case_output(t, "spread", ELEMENT_FLOAT, 2 * N);
    float *units = case_output(t, NULL, ELEMENT_FLOAT, 2 * N * C);
    float *factors = case_output(t, NULL, ELEMENT_FLOAT, 4 * N);
    int32_t *nearest = case_ids(t, 2 * N, 1);
    CASE_CALL(t, sentence_loss, SentenceLoss, .pairs = N, .width = C, .alignment_weight = 0.5F,
              .spread_weight = 0.75F, .state = d_embeddings ? state : NULL,
              .embeddings = embeddings, .d_embeddings = d_embeddings, .alignment = alignment,
              .spread = spread, .units = units, .factors = factors, .nearest = nearest);
}

void case_pool(CaseRun *t, const Case *c) {
    static const int32_t offsets[] = {0, 9, 10, 12, 49, 52}, skips[] = {2, 1, 0, 30, 7};
    const int64_t S = sizeof skips / sizeof *skips, R = offsets[S], C = c->sizes[0];
    const int64_t gap = c->options & STRIDED ? 3 : 0;
    void *in = input(t, R * C, 1);
    if (c->options & DUPLICATES) copy_twice(t, in, C, 3, 5);
    PoolRows op = {.sequences = S, .width = C, .out_gap = gap, .in = in};
    op.offsets = case_bytes(t, offsets, sizeof offsets);
    op.skips = c->options & MINIMAL ? NULL : case_bytes(t, skips, sizeof skips);
    const void *d_out = input(t, S * (C + gap), 1);
    for (int mode = 0; mode < POOLING_MODES; mode++) {
        op.mode = (PoolingMode)mode;
        op.out = case_random(t, "out", ELEMENT_COMPUTE, S * (C + gap), 0, 1);
        void *d_in = case_random(t, "d_in", ELEMENT_COMPUTE, R * C, 0, 0.1F);
        if (!case_before_call(t)) return;
        t->device->ops->pool_forward(t->device, &op);
        case_after_call(t);
        CASE_CALL(t, pool_backward, PoolRowsBackward, .forward = op, .d_out = d_out, .d_in = d_in);
    }
}

void case_activate(CaseRun *t, const Case *c) {
    const int64_t N = c->sizes[0];
    void *in = input(t, N, c->options & SATURATED ? 100 : 3);
    copy_twice(t, in, 1, -1, 0);
    for (int function = POINTWISE_TANH; function <= POINTWISE_SILU; function++) {
        void *out = output(t, "out", N), *d = case_random(t, "d_values", ELEMENT_COMPUTE, N, 0, 1);
        CASE_CALL(t, activate_forward, ActivateForward, .count = N, .function = (Pointwise)function,
                  .in = in, .out = out);
        CASE_CALL(t, activate_backward, ActivateBackward, .count = N,
                  .function = (Pointwise)function, .in = in, .d_values = d);
    }
}

void case_unit(CaseRun *t, const Case *c) {
    const int64_t R = c->sizes[0], C = c->sizes[1];
    void *in = input(t, R * C, 2), *out = output(t, "out", R * C);
    void *d = case_random(t, "d_values", ELEMENT_COMPUTE, R * C, 0, 1);
    if (c->options & IGNORED) {
        copy_twice(t, in, C, -1, 0);
        copy_twice(t, d, C, -1, 0);
    }
    CASE_CALL(t, unit_forward, UnitForward, .rows = R, .width = C, .in = in, .out = out);
    CASE_CALL(t, unit_backward, UnitBackward, .rows = R, .width = C, .in = in, .d_values = d);
}

/* With repeats, the sentences are so few that many pairs share one. Some hashes then differ only in
 * their low half, and some only in their high half. */
static uint64_t sentence_hash(int64_t row, bool repeats) {
    const uint64_t bits = splitmix64((uint64_t)row + 1);
    return repeats ? (bits & 0x300000007U) + 1 : bits;
}

static SentenceTag *sentence_tags(CaseRun *t, const Contrastive *op, bool repeats) {
    const int64_t rows = op->batches * op->columns * op->batch;
    SentenceTag *host = case_host_buffer(t, (size_t)rows * sizeof *host);
    if (!host) return NULL;
    for (int64_t r = 0; r < rows; r++) {
        const int64_t column = r / op->batch % op->columns;
        const int64_t partners[] = {r + op->batch, r - op->batch, r};
        const bool absent = column == 2 && r % 3 == 1;
        host[r].own = absent ? 0 : sentence_hash(r, repeats);
        host[r].partner = absent ? 0 : sentence_hash(partners[column], repeats);
    }
    SentenceTag *tags = case_bytes(t, host, (size_t)rows * sizeof *host);
    free(host);
    return tags;
}

static void choose(CaseRun *t, Contrastive *op, int64_t first, int64_t end) {
    op->first = first;
    op->end = end;
    op->losses = case_output(t, "losses", ELEMENT_FLOAT, (end - first) * 2 * op->batch);
    if (!case_before_call(t)) return;
    t->device->ops->contrastive_forward(t->device, op);
    case_after_call(t);
}

void case_contrastive(CaseRun *t, const Case *c) {
    t->fp32_tolerance = true;
    Contrastive op = {.batches = c->sizes[0],
                      .columns = c->options & MINIMAL ? 2 : 3,
                      .batch = c->sizes[1],
                      .width = c->sizes[2],
                      .stride = c->sizes[2] + (c->options & STRIDED ? 5 : 0),
                      .scale = c->options & SATURATED ? 100 : 10,
                      .margin = c->options & MINIMAL ? 0 : 0.2F};
    const int64_t period = op.columns * op.batch, rows = op.batches * period;
    op.embeddings = case_random(t, NULL, ELEMENT_COMPUTE, rows * op.stride, 0.2F, 1);
    op.tags = sentence_tags(t, &op, c->options & DUPLICATES);
    op.inverse_lengths = case_output(t, "inverse_lengths", ELEMENT_FLOAT, rows);
    op.log_sum_exp = case_output(t, "log_sum_exp", ELEMENT_FLOAT, op.batches * 2 * op.batch);
    const int64_t first = c->options & SECOND_RANK ? op.batches / 2 : 0;
    if (first > 0) choose(t, &op, 0, first);
    choose(t, &op, first, op.batches);
    void *d = case_random(t, "d_embeddings", ELEMENT_COMPUTE, (rows - first * period) * op.stride,
                          0, 0.1F);
    const StepState *state = scaled_state(t);
    CASE_CALL(t, contrastive_backward, ContrastiveBackward, .forward = op, .weight = 0.25F,
              .state = state, .d_embeddings = d);
}

void case_squared_error(CaseRun *t, const Case *c) {
    const int64_t R = c->sizes[0], C = c->sizes[1], T = c->sizes[2];
    t->fp32_tolerance = true;
    const StepState *state = c->options & MINIMAL ? NULL : scaled_state(t);
    void *values = input(t, R * C, 2), *targets = input(t, T * C, 2);
    void *d_values = state ? output(t, "d_values", R * C) : NULL;
    float *losses = case_output(t, "losses", ELEMENT_FLOAT, R);
    CASE_CALL(t, squared_error, SquaredError, .rows = R, .target_rows = T, .width = C,
              .weight = 0.75F, .state = state, .values = values, .targets = targets,
              .d_values = d_values, .losses = losses);
}

static Neighbour *empty_lists(CaseRun *t, int64_t count) {
    Neighbour *host = case_host_buffer(t, (size_t)count * sizeof *host);
    if (!host) return NULL;
    for (int64_t i = 0; i < count; i++) host[i] = (Neighbour){.cosine = -INFINITY, .row = -1};
    Neighbour *lists = case_bytes(t, host, (size_t)count * sizeof *host);
    free(host);
    return lists;
}

static const float *cosine_tile(CaseRun *t, int64_t count, bool ties) {
    float *host = case_host_buffer(t, (size_t)count * sizeof *host);
    if (!host) return NULL;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = splitmix64(++t->random), levels = ties ? 8 : 1U << 20;
        host[i] = (bits >> 32) % 29 == 0 ? NAN : (float)(bits % levels) * 2 / (float)levels - 1;
    }
    const float *tile = case_bytes(t, host, (size_t)count * sizeof *host);
    free(host);
    return tile;
}

/* Lists must be exact, so what is compared is a small digest of each. */
static void report_lists(CaseRun *t, const char *name, const Neighbour *lists, int64_t count,
                         int64_t k) {
    uint64_t *entries = case_host_buffer(t, (size_t)(count * k) * sizeof *lists);
    float *digests = case_host_buffer(t, (size_t)count * sizeof *digests);
    if (entries && digests) {
        case_read(t, entries, lists, (size_t)(count * k) * sizeof *lists);
        for (int64_t i = 0; i < count && !t->fault; i++) {
            uint64_t digest = 0;
            for (int64_t j = 0; j < k; j++) digest = splitmix64(digest + entries[i * k + j]);
            digests[i] = (float)(digest % 1024);
        }
        case_report(t, name, digests, count);
    }
    free(entries);
    free(digests);
}

void case_nearest(CaseRun *t, const Case *c) {
    const int64_t R = c->sizes[0], C = c->sizes[1], row_k = c->sizes[2], column_k = row_k / 2 + 1;
    Neighbour *of_rows = empty_lists(t, 2 * R * row_k);
    Neighbour *of_columns = empty_lists(t, 2 * C * column_k);
    for (int64_t i = 0; i < 2 * R; i += R)
        for (int64_t j = 0; j < 2 * C; j += C) {
            const float *cosines = cosine_tile(t, R * C, c->options & DUPLICATES);
            CASE_CALL(t, keep_nearest, KeepNearest, .rows = R, .columns = C, .first_row = i,
                      .first_column = j, .row_k = row_k, .column_k = column_k, .cosines = cosines,
                      .of_rows = of_rows + i * row_k, .of_columns = of_columns + j * column_k);
        }
    report_lists(t, "of_rows", of_rows, 2 * R, row_k);
    report_lists(t, "of_columns", of_columns, 2 * C, column_k);
}
