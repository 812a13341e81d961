/* Device memory, planned before it is used. A layout function runs twice: on an arena of {0},
 * which only adds up sizes, and again once that much has been allocated in one piece. */
#pragma once

#include "common/base/error.h"
#include "kernels/ops.h"

typedef struct {
    Device *device;
    char *base;
    size_t size, used; /* `used` sticks at SIZE_MAX rather than overflow */
} Arena;

/* Room for rows x columns elements, zeroed; NULL while measuring. */
void *arena_take(Arena *arena, int64_t rows, int64_t columns, size_t element_size);

/* Allocates what was measured, and starts again from the beginning. */
bool arena_allocate(Arena *arena, Device *device, Error *error);
void arena_release(Arena *arena);

/* Waits for the device, and turns its failure into ours. */
bool device_finish(Device *device, Error *error);
bool device_wait(Device *device, Fence *fence, Error *error);

/* The index-th element of a tensor of the compute type. */
static inline void *element_at(const Device *device, void *tensor, int64_t index) {
    return (char *)tensor + (size_t)index * device->element_size;
}
