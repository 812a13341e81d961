#include "common/nn/inference.h"

bool inference_plan(Inference *i, const Transformer *t, Arena *arena, PassMode mode, Error *error) {
    const bool generates = mode == PASS_GENERATE;
    /* Enough rows for fast matmuls, and for the longest sequence. */
    int64_t rows = generates ? 0 : arena->device->is_gpu ? 16384 : 1536;
    if (rows < t->config.context) rows = t->config.context;
    if (generates) i->logits = arena_tensor(arena, 1, t->lm_head.out_width);
    return (i->batch = batch_plan(arena, rows, generates ? 1 : rows, generates ? 0 : 4, error)) &&
           pass_create(&i->pass, t, arena, mode, rows, !generates, error);
}

const void *inference_logits(Inference *i, const Parameters *p, const Transformer *t) {
    Packing *packing = &i->pass.packing;
    *packing = batch_packing(i->batch, 1, NULL, 0);
    /* Rows of padding would overwrite the cache. */
    packing->rows = packing->outputs = packing->used;
    packing->cached = i->batch->positions[0] - t->config.first_position;
    batch_send(i->batch);
    void *states = transformer_forward(p, t, &i->pass, NULL);
    const void *last = element_at(p->device, states, (packing->used - 1) * t->config.width);
    linear_forward(p, &t->lm_head, (LinearForward){.rows = 1, .in = last, .out = i->logits});
    return i->logits;
}

const void *inference_states(Inference *i, const Parameters *p, const Transformer *t,
                             bool first_only) {
    Batch *batch = i->batch;
    int32_t *firsts = first_only ? batch_row_map(batch, batch->sequences) : NULL;
    for (int64_t s = 0; firsts && s < batch->sequences; s++) firsts[s] = batch->offsets[s];
    i->pass.packing = batch_packing(batch, batch->sequences, firsts, batch->sequences);
    batch_send(batch);
    return transformer_forward(p, t, &i->pass, NULL);
}
