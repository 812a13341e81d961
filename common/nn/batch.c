#include "common/nn/batch.h"

#include "common/base/random.h"

#include <assert.h>

enum { ARRAYS = 5 };

int64_t rows_padded(const Device *device, int64_t rows) {
    if (!device->discrete) return rows;
    int64_t unit = 64;
    while (rows >= 64 * unit) unit *= 2;
    return (rows + unit - 1) / unit * unit;
}

bool batch_plan(Batch *batch, const Device *device, Arena *arena, int64_t max_rows,
                int64_t max_sequences, size_t extra, Error *error) {
    *batch = (Batch){.max_rows = max_rows, .max_sequences = max_sequences};
    size_t size = (size_t)rows_padded(device, max_rows) * (sizeof(uint64_t) + 3 * sizeof(int32_t)) +
                  (size_t)(max_sequences + 1) * sizeof(int32_t) +
                  (size_t)ARRAYS * STAGING_ALIGNMENT;
    return staging_plan(&batch->staging, arena, size + extra, error);
}

void batch_destroy(Batch *batch) {
    staging_destroy(&batch->staging);
}

void batch_start(Batch *batch, int64_t rows) {
    assert(rows <= batch->max_rows);
    Staging *staging = &batch->staging;
    rows = rows_padded(staging->owner, rows);
    staging_begin(staging);
    batch->keys = staging_take(staging, rows, sizeof *batch->keys);
    batch->tokens = staging_take(staging, rows, sizeof(int32_t));
    batch->targets = staging_take(staging, rows, sizeof(int32_t));
    batch->positions = staging_take(staging, rows, sizeof(int32_t));
    batch->offsets = staging_take(staging, batch->max_sequences + 1, sizeof(int32_t));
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

void batch_send(Batch *batch) {
    batch->padded = rows_padded(batch->staging.owner, batch->rows);
    for (int64_t row = batch->rows; row < batch->padded; row++) {
        batch->tokens[row] = batch->targets[row] = batch->positions[row] = 0;
        batch->keys[row] = 0;
    }
    staging_send(&batch->staging);
}
