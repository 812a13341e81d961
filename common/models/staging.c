#include "common/models/staging.h"

#include <assert.h>

bool staging_plan(Staging *s, Arena *arena, size_t size, Error *error) {
    *s = (Staging){.size = size};
    for (int i = 0; i < 2; i++) s->buffers[i].device = arena_take(arena, 1, 1, size);
    if (!arena->base) return true;

    Device *device = s->owner = arena->device;
    for (StagingBuffer *b = s->buffers; b < s->buffers + 2; b++) {
        b->host = device->ops->allocate_pinned(device, size);
        b->uploaded = device->ops->fence_create(device);
        b->read = device->ops->fence_create(device);
        if (!b->host) return FAIL_MEMORY(error);
    }
    return device_finish(device, error);
}

void staging_destroy(Staging *s) {
    Device *device = s->owner;
    for (StagingBuffer *b = s->buffers; device && b < s->buffers + 2; b++) {
        device->ops->release_pinned(device, b->host, s->size);
        device->ops->fence_destroy(device, b->uploaded);
        device->ops->fence_destroy(device, b->read);
    }
    *s = (Staging){0};
}

void staging_begin(Staging *s) {
    Device *device = s->owner;
    device->ops->fence_place(device, QUEUE_COMPUTE, s->buffers[s->turn].read);
    s->turn ^= 1;
    /* A failure stays with the device, for whoever next asks for a result. */
    (void)device->ops->fence_wait(device, s->buffers[s->turn].uploaded);
    s->used = 0;
}

void *staging_take(Staging *s, int64_t count, size_t element_size) {
    size_t start = (s->used + STAGING_ALIGNMENT - 1) / STAGING_ALIGNMENT * STAGING_ALIGNMENT;
    s->used = start + (size_t)count * element_size;
    assert(s->used <= s->size);
    return s->buffers[s->turn].host + start;
}

const void *staged(const Staging *s, const void *host) {
    const StagingBuffer *buffer = &s->buffers[s->turn];
    return buffer->device + ((const char *)host - buffer->host);
}

void staging_send(const Staging *s) {
    Device *device = s->owner;
    const StagingBuffer *buffer = &s->buffers[s->turn];
    device->ops->fence_follow(device, QUEUE_UPLOAD, buffer->read);
    device->ops->upload(device, QUEUE_UPLOAD, buffer->device, buffer->host, s->used);
    device->ops->fence_place(device, QUEUE_UPLOAD, buffer->uploaded);
    device->ops->fence_follow(device, QUEUE_COMPUTE, buffer->uploaded);
}
