#include "common/nn/inference.h"

bool inference_plan_logits(Inference *i, const Transformer *t, Arena *arena, int64_t prompt,
                           int64_t continuation, Error *error) {
    /* Past the context, the whole of it runs again for each token. */
    const bool slides = prompt + continuation - 1 > t->config.context;
    const int64_t rows = slides || prompt > t->config.context ? t->config.context : prompt;
    i->cache_length = slides ? t->config.context : prompt + continuation;
    i->head = lm_head_plan(arena, t->config.vocab, 1, false);
    if (!(i->batch = batch_plan(arena, rows, 1, 0, error)) ||
        !pass_create(&i->pass, t, arena, PASS_INFER, rows, false, error))
        return false;
    for (int64_t l = 0; l < t->config.layers; l++)
        i->pass.blocks[l].attention.cache =
            arena_tensor(arena, i->cache_length, cache_width(&t->blocks[l].attention));
    return true;
}

static bool plan_batches(Inference *i, const Transformer *t, Arena *arena, int64_t longest,
                         int row_maps, Error *error) {
    i->enough_rows = arena->device->is_gpu ? 16384 : 1536;
    const int64_t rows = longest > i->enough_rows ? longest : i->enough_rows;
    return (i->batch = batch_plan(arena, rows, rows, row_maps, error)) &&
           pass_create(&i->pass, t, arena, PASS_INFER, rows, true, error);
}

bool inference_plan_embeddings(Inference *i, const Transformer *t, const Pooler *pooler,
                               Arena *arena, int64_t longest, Error *error) {
    if (!plan_batches(i, t, arena, longest, POOLER_ROW_MAPS, error)) return false;
    pooler_plan(&i->pooled, pooler, arena, i->batch->max_sequences, false);
    return true;
}

bool inference_plan_losses(Inference *i, const Transformer *t, Arena *arena, int64_t longest,
                           Error *error) {
    if (!plan_batches(i, t, arena, longest, 7, error)) return false;
    const int64_t rows = i->pass.packing.rows;
    void *qkv = arena_tensor(arena, rows, t->blocks->attention.qkv.out_width);
    void *attended = arena_tensor(arena, rows, t->blocks->attention.out.in_width);
    for (int64_t l = 0; l < t->config.layers; l++) {
        i->pass.blocks[l].attention.full_qkv = qkv;
        i->pass.blocks[l].attention.full_attended = attended;
    }
    i->head = lm_head_plan(arena, t->config.vocab, rows, false);
    return true;
}

const void *inference_logits(Inference *i, const Parameters *p, const Transformer *t) {
    Packing *packing = &i->pass.packing;
    *packing = batch_packing(i->batch, 1, NULL, 0);
    /* Rows of padding would only slow a matmul with one row. */
    packing->rows = packing->outputs = packing->used;
    packing->cached = i->batch->positions[0] - t->config.first_position;
    batch_send(i->batch);
    void *states = transformer_forward(p, t, &i->pass, NULL);
    const void *last = element_at(p->device, states, (packing->used - 1) * t->config.width);
    adapted_forward(p, &t->lm_head, i->pass.work.adapters,
                    (LinearForward){.rows = 1, .in = last, .out = i->head.logits});
    return i->head.logits;
}

const void *inference_embeddings(Inference *i, const Parameters *p, const Transformer *t,
                                 const Pooler *pooler, int64_t prompt) {
    i->pass.packing = pooler_packing(pooler, &i->pooled, i->batch, 0, &prompt, 1);
    batch_send(i->batch);
    return pooler_forward(p, pooler, &i->pooled, transformer_forward(p, t, &i->pass, NULL));
}

/* Fills in the two maps of a Packing, and moves the rows that are left to the front of the batch.
 * Returns their number. */
static int64_t share_prefixes(Batch *batch, int32_t *shared_row, int32_t *full_row) {
    const int32_t *offsets = batch->offsets;
    int32_t count = 0;
    for (int64_t s = 0; s < batch->sequences; s++) {
        int32_t row = offsets[s];
        for (int32_t earlier = offsets[s > 0 ? s - 1 : 0];
             earlier < offsets[s] && row < offsets[s + 1] &&
             batch->tokens[row] == batch->tokens[earlier];)
            shared_row[row++] = shared_row[earlier++];
        for (; row < offsets[s + 1]; row++) full_row[shared_row[row] = count++] = row;
    }
    for (int32_t row = 0; row < count; row++) {
        batch->tokens[row] = batch->tokens[full_row[row]];
        batch->positions[row] = batch->positions[full_row[row]];
    }
    return count;
}

const float *inference_losses(Inference *i, const Parameters *p, const Transformer *t) {
    Batch *batch = i->batch;
    int32_t *shared_row = batch_row_map(batch, batch->rows),
            *full_row = batch_row_map(batch, batch->rows);
    int32_t *scored = batch_row_map(batch, batch->rows),
            *targets = batch_row_map(batch, batch->rows);
    const int64_t distinct = share_prefixes(batch, shared_row, full_row);
    int64_t count = 0;
    for (int32_t row = 0; row < batch->rows; row++) {
        if (batch->targets[row] < 0) continue;
        scored[count] = shared_row[row];
        targets[count++] = batch->targets[row];
    }
    Packing *packing = &i->pass.packing;
    *packing = batch_packing(batch, batch->sequences, scored, count);
    packing->full_rows = packing->rows;
    packing->used = distinct;
    packing->rows = rows_padded(p->device, distinct);
    packing->shared_row = on_device(batch, shared_row);
    packing->full_row = on_device(batch, full_row);
    batch_send(batch);
    const LmHeadLoss loss = {
        .rows = i->pass.packing.outputs,
        .used = count,
        .in = transformer_forward(p, t, &i->pass, NULL),
        .targets = on_device(batch, targets),
        .adapters = i->pass.work.adapters,
        .split = count,
    };
    lm_head_loss(p, &t->lm_head, &i->head, &loss);
    return i->head.losses;
}
