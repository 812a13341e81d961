/* Sequences packed end to end, one token a row. */
#pragma once

#include "common/models/staging.h"

typedef struct {
    int64_t rows, sequences, longest;
    int64_t padded; /* the rows that a pass computes, once the batch is sent */
    int64_t max_rows, max_sequences;
    uint64_t *keys; /* for dropout: of the seed, the sample's draw number and the position */
    int32_t *tokens, *targets, *positions;
    int32_t *offsets; /* [sequences + 1] */
    Staging staging;  /* holds those arrays, and any more that a model adds */
} Batch;

/* The rows that a pass computes for this many tokens. A GPU gets a multiple of 64, which suits its
 * matmuls, and one of only 32 sizes from each power of two to the next, so that batches of
 * sentences repeat their shapes. No gradient reaches a row of padding. */
int64_t rows_padded(const Device *device, int64_t rows);

/* `extra` is the bytes that a model may add to the staging. Destroying is safe after a failure, and
 * on {0}. */
bool batch_plan(Batch *batch, const Device *device, Arena *arena, int64_t max_rows,
                int64_t max_sequences, size_t extra, Error *error);
void batch_destroy(Batch *batch);

/* Starts the next batch, of at most this many rows. Whatever reads the last one must have been
 * called by now. */
void batch_start(Batch *batch, int64_t rows);

static inline void batch_clear(Batch *batch) {
    batch_start(batch, batch->max_rows);
}

/* Adds `length` tokens at the positions from `first_position`. `targets` may be NULL, and `key` 0
 * where there is no dropout. */
void batch_add(Batch *batch, const int32_t *tokens, const int32_t *targets, int64_t length,
               int64_t first_position, uint64_t key);

/* Pads the batch, and starts to upload it. Operations that follow wait for it. */
void batch_send(Batch *batch);

/* One of the batch's arrays, as the device has it once the batch is sent. */
static inline const void *on_device(const Batch *batch, const void *array) {
    return staged(&batch->staging, array);
}
