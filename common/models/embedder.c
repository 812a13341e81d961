#include "common/models/embedder.h"

static size_t lay_out(Embedder *e, const Mexma *m, Arena arena) {
    const size_t element = m->parameters.device->element_size;
    workspace_lay_out(&e->work, &arena, STACK_INFER, e->encoder.stack.packing.rows,
                      &m->encoder.stack.shape, element);
    encoder_pass_lay_out(&e->encoder, &m->encoder, &arena, element);
    return arena.used;
}

bool embedder_plan(Embedder *e, const Mexma *m, Arena *arena, Error *error) {
    /* Enough rows for fast products, and for the longest sentence. */
    const Device *device = m->parameters.device;
    int64_t rows = device->discrete ? 16384 : 1536;
    if (rows < m->shape.encoder.context) rows = m->shape.encoder.context;
    if (!encoder_pass_plan(&e->encoder, &m->encoder, device, arena, rows, rows, 0, error))
        return false;
    rows = rows_padded(device, rows);
    e->encoder.stack.packing = (Packing){rows, .kept = rows};
    e->room.size = lay_out(e, m, (Arena){0});
    e->room.base = arena_take(arena, 1, 1, e->room.size);
    return true;
}

void embedder_destroy(Embedder *e) {
    encoder_pass_destroy(&e->encoder);
}

const void *embedder_run(Embedder *e, const Mexma *m, bool every_token) {
    Batch *batch = &e->encoder.batch;
    int32_t *firsts = every_token ? NULL : row_map_take(batch, batch->sequences);
    for (int64_t i = 0; firsts && i < batch->sequences; i++) firsts[i] = batch->offsets[i];
    e->encoder.stack.packing = packing_of(batch, batch->sequences, firsts, batch->sequences);
    lay_out(e, m, e->room);
    return encoder_forward(&m->parameters, &m->encoder, &e->encoder, &e->work);
}
