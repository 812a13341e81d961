/* Sequences packed end to end, one token a row, on their way from the host to a device. */
#pragma once

#include "common/models/arena.h"

typedef struct {
    uint64_t *keys; /* for dropout: of the seed, the sample's draw number and the position */
    int32_t *tokens, *targets, *positions;
    int32_t *offsets; /* [sequences + 1] */
} BatchArrays;

/* Two of these take turns, so that one batch can be filled and sent while another is in use. */
typedef struct {
    BatchArrays host, device;
    Fence *uploaded, *used;
} BatchBuffer;

typedef struct {
    int64_t rows, sequences, longest;
    int64_t max_rows, max_sequences;
    BatchArrays host, device; /* of the buffer whose turn it is */
    Device *owner;
    BatchBuffer buffers[2];
    int turn;
} Batch;

/* Takes the device's side from the arena. batch_create adds the host's. */
void batch_plan(Batch *batch, Arena *arena, int64_t max_rows, int64_t max_sequences);
bool batch_create(Batch *batch, Device *device, Error *error);
void batch_destroy(Batch *batch);

/* Starts the next batch. Whatever reads the last one must have been called by now. */
void batch_clear(Batch *batch);

/* Adds `length` tokens at the positions from `first_position`. `targets` may be NULL, and `key` 0
 * where there is no dropout. */
void batch_add(Batch *batch, const int32_t *tokens, const int32_t *targets, int64_t length,
               int64_t first_position, uint64_t key);

void batch_upload(const Batch *batch);
