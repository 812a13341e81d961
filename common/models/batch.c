#include "common/models/batch.h"

#include "common/base/random.h"

#include <assert.h>

/* The arrays lie in one block, in the same way on both sides, so that one copy moves them. */
static size_t block_size(const Batch *batch) {
    return (size_t)batch->max_rows * (sizeof(uint64_t) + 3 * sizeof(int32_t)) +
           (size_t)(batch->max_sequences + 1) * sizeof(int32_t);
}

static BatchArrays arrays_in(uint64_t *block, int64_t rows) {
    if (!block) return (BatchArrays){0};
    int32_t *rest = (int32_t *)(block + rows);
    return (BatchArrays){block, rest, rest + rows, rest + 2 * rows, rest + 3 * rows};
}

void batch_plan(Batch *batch, Arena *arena, int64_t max_rows, int64_t max_sequences) {
    *batch = (Batch){.max_rows = max_rows, .max_sequences = max_sequences};
    for (int i = 0; i < 2; i++)
        batch->buffers[i].device = arrays_in(arena_take(arena, 1, 1, block_size(batch)), max_rows);
}

bool batch_create(Batch *batch, Device *device, Error *error) {
    batch->owner = device;
    for (BatchBuffer *b = batch->buffers; b < batch->buffers + 2; b++) {
        b->host =
            arrays_in(device->ops->allocate_pinned(device, block_size(batch)), batch->max_rows);
        b->uploaded = device->ops->fence_create(device);
        b->used = device->ops->fence_create(device);
        if (!b->host.keys) return FAIL_MEMORY(error);
    }
    return device_finish(device, error);
}

void batch_destroy(Batch *batch) {
    Device *device = batch->owner;
    for (BatchBuffer *b = batch->buffers; device && b < batch->buffers + 2; b++) {
        device->ops->release_pinned(device, b->host.keys, block_size(batch));
        device->ops->fence_destroy(device, b->uploaded);
        device->ops->fence_destroy(device, b->used);
    }
    *batch = (Batch){0};
}

void batch_clear(Batch *batch) {
    Device *device = batch->owner;
    device->ops->fence_place(device, QUEUE_COMPUTE, batch->buffers[batch->turn].used);
    batch->turn ^= 1;
    const BatchBuffer *buffer = &batch->buffers[batch->turn];
    /* A failure stays with the device, for whoever next asks for a result. */
    (void)device->ops->fence_wait(device, buffer->uploaded);
    batch->host = buffer->host;
    batch->device = buffer->device;
    batch->rows = batch->sequences = batch->longest = batch->host.offsets[0] = 0;
}

void batch_add(Batch *batch, const int32_t *tokens, const int32_t *targets, int64_t length,
               int64_t first_position, uint64_t key) {
    assert(batch->rows + length <= batch->max_rows && batch->sequences < batch->max_sequences);
    const BatchArrays *to = &batch->host;
    for (int64_t i = 0, row = batch->rows; i < length; i++, row++) {
        to->tokens[row] = tokens[i];
        to->targets[row] = targets ? targets[i] : 0;
        to->positions[row] = (int32_t)(first_position + i);
        to->keys[row] = key ? random_at(key, (uint64_t)i) : 0;
    }
    batch->rows += length;
    to->offsets[++batch->sequences] = (int32_t)batch->rows;
    if (length > batch->longest) batch->longest = length;
}

void batch_upload(const Batch *batch) {
    Device *device = batch->owner;
    const BatchBuffer *buffer = &batch->buffers[batch->turn];
    device->ops->fence_follow(device, QUEUE_UPLOAD, buffer->used);
    device->ops->upload(device, QUEUE_UPLOAD, buffer->device.keys, buffer->host.keys,
                        block_size(batch));
    device->ops->fence_place(device, QUEUE_UPLOAD, buffer->uploaded);
    device->ops->fence_follow(device, QUEUE_COMPUTE, buffer->uploaded);
}
