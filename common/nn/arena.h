/* A model's memory, planned before it is used and freed all at once.
 *
 * A planning function runs twice. The first time the arena has no `base`, and only adds up sizes.
 * arena_allocate then takes that much from the device in one piece, and the second run gets real
 * addresses. So nothing is allocated during a step, and a run that will not fit is refused before
 * it starts.
 *
 * The arena owns all that it hands out, until arena_release. It borrows the device. */
#pragma once

#include "common/base/error.h"
#include "kernels/ops.h"

/* Starts as {.device = device}. A copy with its own `base` and `size` divides one allocation. */
typedef struct {
    Device *device;
    char *base;
    size_t size, used; /* `used` sticks at SIZE_MAX rather than overflow */
    struct HostObject *objects;
} Arena;

/* Device memory for rows x columns elements, zeroed; NULL while measuring. */
void *arena_take(Arena *arena, int64_t rows, int64_t columns, size_t element_size);

/* The same, in the device's compute type. */
static inline void *arena_tensor(Arena *arena, int64_t rows, int64_t columns) {
    return arena_take(arena, rows, columns, arena->device->element_size);
}

/* Takes the larger of two sizes, as an arena of its own that is never released. */
static inline Arena arena_part(Arena *arena, size_t size, size_t other_size) {
    if (other_size > size) size = other_size;
    return (Arena){.device = arena->device, .base = arena_take(arena, 1, 1, size), .size = size};
}

/* Zeroed host memory, also while measuring; NULL if there is none. On release, `destroy` is called
 * on it first, unless that is NULL. */
void *arena_host(Arena *arena, size_t size, void (*destroy)(void *object, Device *device),
                 Error *error);

/* Allocates what was measured, and starts again from the beginning. Fails with BAD_INPUT if the
 * device cannot give that much. */
bool arena_allocate(Arena *arena, Error *error);

/* Safe on {0}. */
void arena_release(Arena *arena);

/* These wait for the device, or for a fence, and fail if the device has. */
bool device_finish(Device *device, Error *error);
bool device_wait(Device *device, Fence *fence, Error *error);

/* The index-th element of a tensor of the compute type. */
static inline void *element_at(const Device *device, void *tensor, int64_t index) {
    return (char *)tensor + (size_t)index * device->element_size;
}
