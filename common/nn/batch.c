#include "common/nn/batch.h"

#include "common/base/random.h"

#include <assert.h>

enum { ALIGNMENT = 16 };

int64_t rows_padded(const Device *device, int64_t rows) {
    if (!device->is_gpu) return rows;
    int64_t unit = 64;
    while (rows >= 64 * unit) unit *= 2;
    return (rows + unit - 1) / unit * unit;
}

static void destroy(void *object, Device *device) {
    Batch *batch = object;
    for (BatchBuffer *b = batch->buffers; batch->device && b < batch->buffers + 2; b++) {
        device->ops->release_pinned(device, b->host, batch->size);
        device->ops->fence_destroy(device, b->uploaded);
        device->ops->fence_destroy(device, b->read);
    }
}

Batch *batch_plan(Arena *arena, int64_t max_rows, int64_t max_sequences, int row_maps,
                  Error *error) {
    Device *device = arena->device;
    Batch *batch = arena_host(arena, sizeof *batch, destroy, error);
    if (!batch) return NULL;
    /* In 32-bit words a row: two for the key, then the token, the target and the position. */
    const size_t words = 5 + (size_t)row_maps, rows = (size_t)rows_padded(device, max_rows);
    *batch = (Batch){.max_rows = max_rows, .max_sequences = max_sequences};
    batch->size = words * (rows * sizeof(int32_t) + ALIGNMENT) +
                  (size_t)(max_sequences + 1) * sizeof(int32_t);
    for (int i = 0; i < 2; i++) batch->buffers[i].device = arena_take(arena, 1, 1, batch->size);
    if (!arena->base) return batch;

    batch->device = device;
    for (BatchBuffer *b = batch->buffers; b < batch->buffers + 2; b++) {
        b->host = device->ops->allocate_pinned(device, batch->size);
        b->uploaded = device->ops->fence_create(device);
        b->read = device->ops->fence_create(device);
    }
    const bool allocated = (batch->buffers[0].host && batch->buffers[1].host) || FAIL_MEMORY(error);
    return allocated && device_finish(device, error) ? batch : NULL;
}

static void *take_array(Batch *batch, int64_t count, size_t element_size) {
    const size_t start = (batch->used + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    batch->used = start + (size_t)count * element_size;
    assert(batch->used <= batch->size);
    return batch->buffers[batch->current].host + start;
}

void batch_start(Batch *batch, int64_t rows) {
    assert(rows <= batch->max_rows);
    Device *device = batch->device;
    device->ops->fence_place(device, QUEUE_COMPUTE, batch->buffers[batch->current].read);
    batch->current ^= 1;
    /* A failure stays with the device, for whoever next asks for a result. */
    (void)device->ops->fence_wait(device, batch->buffers[batch->current].uploaded);

    rows = rows_padded(device, rows);
    batch->used = 0;
    batch->keys = take_array(batch, rows, sizeof *batch->keys);
    batch->tokens = take_array(batch, rows, sizeof(int32_t));
    batch->targets = take_array(batch, rows, sizeof(int32_t));
    batch->positions = take_array(batch, rows, sizeof(int32_t));
    batch->offsets = take_array(batch, batch->max_sequences + 1, sizeof(int32_t));
    batch->rows = batch->sequences = batch->longest = batch->offsets[0] = 0;
}

void batch_add(Batch *batch, const int32_t *tokens, const int32_t *targets, int64_t length,
               int64_t first_position, uint64_t key) {
    assert(batch->rows + length <= batch->max_rows && batch->sequences < batch->max_sequences);
    for (int64_t i = 0, row = batch->rows; i < length; i++, row++) {
        batch->tokens[row] = tokens[i];
        batch->targets[row] = targets ? targets[i] : 0;
        batch->positions[row] = (int32_t)(first_position + i);
        batch->keys[row] = key ? random_at(key, (uint64_t)i) : 0;
    }
    batch->rows += length;
    batch->offsets[++batch->sequences] = (int32_t)batch->rows;
    if (length > batch->longest) batch->longest = length;
}

void batch_add_sentence(Batch *batch, const int32_t *tokens, const int32_t *targets, int64_t length,
                        int64_t first_position, uint64_t key) {
    int32_t *positions = batch->positions + batch->rows, next = (int32_t)first_position;
    batch_add(batch, tokens, targets, length, first_position, key);
    for (int64_t i = 0; i < length; i++)
        positions[i] = tokens[i] == first_position - 1 ? tokens[i] : next++;
}

int32_t *batch_row_map(Batch *batch, int64_t count) {
    const int64_t padded = rows_padded(batch->device, count);
    int32_t *map = take_array(batch, padded, sizeof *map);
    for (int64_t r = 0; r < padded; r++) map[r] = -1;
    return map;
}

Packing batch_packing(Batch *batch, int64_t sequences, const int32_t *output_rows,
                      int64_t outputs) {
    const Device *device = batch->device;
    const int64_t used = batch->offsets[sequences];
    Packing packing = {
        .rows = rows_padded(device, used),
        .used = used,
        .sequences = sequences,
        .longest = batch->longest,
        .offsets = on_device(batch, batch->offsets),
        .tokens = on_device(batch, batch->tokens),
        .positions = on_device(batch, batch->positions),
        .keys = on_device(batch, batch->keys),
        .outputs = rows_padded(device, output_rows ? outputs : used),
    };
    packing.output_keys = packing.keys;
    if (!output_rows) return packing;

    int32_t *output_index = batch_row_map(batch, used);
    uint64_t *keys = take_array(batch, packing.outputs, sizeof *keys);
    for (int32_t i = 0; i < packing.outputs; i++) {
        if (i < outputs) output_index[output_rows[i]] = i;
        keys[i] = i < outputs ? batch->keys[output_rows[i]] : 0;
    }
    packing.output_rows = on_device(batch, output_rows);
    packing.output_index = on_device(batch, output_index);
    packing.output_keys = on_device(batch, keys);
    return packing;
}

void batch_send(Batch *batch) {
    const int64_t padded = rows_padded(batch->device, batch->rows);
    for (int64_t row = batch->rows; row < padded; row++) {
        batch->tokens[row] = batch->targets[row] = batch->positions[row] = 0;
        batch->keys[row] = 0;
    }
    Device *device = batch->device;
    const BatchBuffer *buffer = &batch->buffers[batch->current];
    device->ops->fence_follow(device, QUEUE_UPLOAD, buffer->read);
    device->ops->upload(device, QUEUE_UPLOAD, buffer->device, buffer->host, batch->used);
    device->ops->fence_place(device, QUEUE_UPLOAD, buffer->uploaded);
    device->ops->fence_follow(device, QUEUE_COMPUTE, buffer->uploaded);
}
