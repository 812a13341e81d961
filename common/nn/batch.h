/* A batch: sequences packed end to end, one token a row, with no padding between them.
 *
 * Call batch_start, batch_add for each sequence, batch_packing, and batch_send. All its arrays go
 * to the device in one copy. Two buffers take turns, so one batch can be filled while another is in
 * use. The arena owns it. Only planning fails; adding more than was planned for is a bug. */
#pragma once

#include "common/nn/arena.h"

typedef struct {
    char *host, *device;
    Fence *uploaded, *read;
} BatchBuffer;

typedef struct {
    int64_t rows, sequences, longest;
    int64_t max_rows, max_sequences;
    uint64_t *keys;                        /* [rows]: for dropout */
    int32_t *tokens, *targets, *positions; /* [rows] */
    int32_t *offsets;                      /* [sequences + 1] */

    Device *device; /* NULL while the arena measures */
    BatchBuffer buffers[2];
    int current;
    size_t size, used;
} Batch;

/* Some of a batch's sequences as a transformer sees them. The arrays are on the device. */
typedef struct {
    int64_t rows, used; /* with and without the padding at the end */
    int64_t sequences, longest;
    const int32_t *offsets, *tokens, *positions;
    const uint64_t *keys;
    int64_t cached; /* when generating: the earlier tokens, whose keys and values are cached */

    /* Sequences that begin alike may share those rows, in a pass with no gradient. Attention alone
     * then sees them in full, and `offsets` counts its rows. */
    int64_t full_rows;
    const int32_t *shared_row; /* [full_rows]: which row each is; NULL where none are shared */
    const int32_t *full_row;   /* [rows]: the first of the full rows that each stands for */

    /* After its attention, the last block goes on with only the rows whose output is wanted. */
    int64_t outputs;
    const int32_t
        *output_rows; /* [outputs]: the row of each, or -1 for padding; NULL keeps them all */
    const int32_t *output_index; /* [rows]: the inverse, with -1 for the rest */
    const uint64_t *output_keys;
} Packing;

/* The rows that a pass computes for this many tokens. A GPU gets a multiple of 64, which suits its
 * matmuls, and one of only 32 sizes from each power of two to the next, so that batches of
 * sentences repeat their shapes. No gradient reaches a row of padding. */
int64_t rows_padded(const Device *device, int64_t rows);

/* Leaves room for this many calls of batch_row_map, of which a packing with `output_rows` takes
 * three. */
Batch *batch_plan(Arena *arena, int64_t max_rows, int64_t max_sequences, int row_maps,
                  Error *error);

/* Starts the next batch, of at most this many rows. Whatever reads the last one must have been
 * queued by now. */
void batch_start(Batch *batch, int64_t rows);

/* Adds `length` tokens at the positions from `first_position`. `targets` may be NULL, and `key` 0
 * where there is no dropout. */
void batch_add(Batch *batch, const int32_t *tokens, const int32_t *targets, int64_t length,
               int64_t first_position, uint64_t key);

/* The same for an encoder. Where its positions start after the padding id, as RoBERTa's do, a
 * padding token has that id as its position and is not counted. */
void batch_add_sentence(Batch *batch, const int32_t *tokens, const int32_t *targets, int64_t length,
                        int64_t first_position, uint64_t key);

/* An array in the batch, with an entry for each of `count` rows and for their padding, all of them
 * -1. */
int32_t *batch_row_map(Batch *batch, int64_t count);

/* Describes the first `sequences`. `output_rows` is a row map that lists the `outputs` rows whose
 * output is wanted, or NULL for all. */
Packing batch_packing(Batch *batch, int64_t sequences, const int32_t *output_rows, int64_t outputs);

/* Pads the batch, and starts to upload it. Operations that follow wait for it. */
void batch_send(Batch *batch);

/* One of the batch's arrays or row maps, as the device has it once the batch is sent. */
static inline const void *on_device(const Batch *batch, const void *array) {
    const BatchBuffer *buffer = &batch->buffers[batch->current];
    return buffer->device + ((const char *)array - buffer->host);
}
