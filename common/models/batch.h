/* Sequences packed end to end, one token a row, on their way from the host to a device. */
#pragma once

#include "common/models/arena.h"

typedef struct {
    uint64_t *keys; /* for dropout: of the seed, the sample's draw number and the position */
    int32_t *tokens, *targets, *positions;
    int32_t *offsets; /* [sequences + 1] */
} BatchArrays;

typedef struct {
    int64_t rows, sequences, longest;
    int64_t max_rows, max_sequences;
    BatchArrays host, device;
} Batch;

/* Takes the device's side from the arena. batch_create adds the host's. */
void batch_plan(Batch *batch, Arena *arena, int64_t max_rows, int64_t max_sequences);
bool batch_create(Batch *batch, Error *error);
void batch_destroy(Batch *batch);

/* The device must have finished the last upload. */
void batch_clear(Batch *batch);

/* Adds `length` tokens at the positions from `first_position`. `targets` may be NULL, and `key` 0
 * where there is no dropout. */
void batch_add(Batch *batch, const int32_t *tokens, const int32_t *targets, int64_t length,
               int64_t first_position, uint64_t key);

void batch_upload(const Batch *batch, Device *device);
