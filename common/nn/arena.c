#include "common/nn/arena.h"

#include "common/base/number.h"

#include <assert.h>

enum { ALIGNMENT = 256 };

void *arena_take(Arena *arena, int64_t rows, int64_t columns, size_t element_size) {
    size_t start = arena->used, bytes;
    if (__builtin_mul_overflow(rows, columns, &bytes) ||
        __builtin_mul_overflow(bytes, element_size, &bytes) ||
        __builtin_add_overflow(bytes, ALIGNMENT - 1, &bytes) ||
        __builtin_add_overflow(start, bytes / ALIGNMENT * ALIGNMENT, &arena->used))
        arena->used = SIZE_MAX;
    assert(!arena->base || arena->used <= arena->size);
    return arena->base ? arena->base + start : NULL;
}

bool arena_allocate(Arena *arena, Device *device, Error *error) {
    size_t size = arena->used;
    *arena = (Arena){device, size < SIZE_MAX ? device->ops->allocate(device, size) : NULL, size, 0};
    if (arena->base) return true;
    if (device->cpu_setting)
        return FAIL(error, BAD_INPUT,
                    "the model needs %s of memory, which the GPU (%s) cannot give; %s does "
                    "without it",
                    label_bytes(size).text, device->name, device->cpu_setting);
    return FAIL(error, BAD_INPUT, "the model needs %s of memory, which the device (%s) cannot give",
                label_bytes(size).text, device->name);
}

void arena_release(Arena *arena) {
    if (arena->base) arena->device->ops->release(arena->device, arena->base, arena->size);
    *arena = (Arena){0};
}

static bool sound(const Device *device, const char *fault, Error *error) {
    return !fault || FAIL(error, FAILURE, "%s: %s", device->name, fault);
}

bool device_finish(Device *device, Error *error) {
    return sound(device, device->ops->finish(device), error);
}

bool device_wait(Device *device, Fence *fence, Error *error) {
    return sound(device, device->ops->fence_wait(device, fence), error);
}
