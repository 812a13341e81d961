/* The small arrays that describe a batch, on their way from the host to a device in one copy. Two
 * buffers take turns, so that one batch can be filled and sent while another is in use. */
#pragma once

#include "common/nn/arena.h"

typedef struct {
    char *host, *device;
    Fence *uploaded, *read;
} StagingBuffer;

typedef struct {
    Device *owner;
    StagingBuffer buffers[2];
    int turn;
    size_t size, used;
} Staging;

/* What each array may add to its own size. */
enum { STAGING_ALIGNMENT = 16 };

/* Takes the device's side from the arena, and once that has its memory, adds the host's. Destroying
 * is safe after a failure, and on {0}. */
bool staging_plan(Staging *staging, Arena *arena, size_t size, Error *error);
void staging_destroy(Staging *staging);

/* Starts the next batch. Whatever reads the last one must have been called by now. */
void staging_begin(Staging *staging);

/* Host memory for one more array. */
void *staging_take(Staging *staging, int64_t count, size_t element_size);

/* Where an array that was taken will lie on the device. */
const void *staged(const Staging *staging, const void *host);

void staging_send(const Staging *staging);
