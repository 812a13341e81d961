#include "common/models/encoder.h"

#include <stdlib.h>

enum { SITE_EMBEDDINGS, SITE_STACK };

bool encoder_create(Encoder *e, const EncoderShape *s, Layout *layout, Error *error) {
    const Builder builder = {layout, PART_MODEL, INIT_NORMAL, (float)s->deviation};
    const int64_t C = s->stack.width;
    Tensor table = {.rows = s->vocab, .columns = C, .deviation = builder.deviation};
    e->words = layout_add(layout, table, vocabulary_padded(s->vocab) * C,
                          "embeddings.word_embeddings.weight");
    table.rows = s->first_position + s->context;
    e->positions = layout_add(layout, table, 0, "embeddings.position_embeddings.weight");
    table.rows = s->types;
    e->types = layout_add(layout, table, 0, "embeddings.token_type_embeddings.weight");
    e->norm = build_norm(&builder, "embeddings", "LayerNorm", C, s->stack.norm_epsilon);
    return stack_create(&e->stack, &s->stack, &builder, "encoder", SITE_STACK, error);
}

void encoder_destroy(Encoder *encoder) {
    stack_destroy(&encoder->stack);
}

size_t packing_bytes(int64_t rows) {
    return (size_t)rows * (2 * sizeof(int32_t) + sizeof(uint64_t)) + (size_t)3 * STAGING_ALIGNMENT;
}

bool encoder_pass_plan(EncoderPass *pass, const Encoder *encoder, const Device *device,
                       Arena *arena, int64_t max_rows, int64_t max_sequences, size_t extra,
                       Error *error) {
    encoder_pass_destroy(pass);
    pass->stack.layers = calloc((size_t)encoder->stack.shape.layers, sizeof(StackActivations));
    if (!pass->stack.layers) return FAIL_MEMORY(error);
    return batch_plan(&pass->batch, device, arena, max_rows, max_sequences,
                      packing_bytes(rows_padded(device, max_rows)) + extra, error);
}

void encoder_pass_destroy(EncoderPass *pass) {
    batch_destroy(&pass->batch);
    free(pass->stack.layers);
    *pass = (EncoderPass){0};
}

void encoder_pass_lay_out(EncoderPass *pass, const Encoder *encoder, Arena *arena, size_t element) {
    pass->embedded =
        normed_take(arena, pass->stack.packing.rows, encoder->stack.shape.width, element);
    stack_pass_lay_out(&pass->stack, &encoder->stack, arena, element);
}

int32_t *row_map_take(Batch *batch, int64_t count) {
    const int64_t padded = rows_padded(batch->staging.owner, count);
    int32_t *map = staging_take(&batch->staging, padded, sizeof *map);
    for (int64_t r = 0; r < padded; r++) map[r] = -1;
    return map;
}

Packing packing_of(Batch *batch, int64_t sequences, const int32_t *keep, int64_t kept) {
    const Device *device = batch->staging.owner;
    const int64_t used = batch->offsets[sequences];
    Packing packing = {
        .rows = rows_padded(device, used),
        .sequences = sequences,
        .longest = batch->longest,
        .used = used,
        .offsets = on_device(batch, batch->offsets),
        .keys = on_device(batch, batch->keys),
        .kept = rows_padded(device, keep ? kept : used),
    };
    if (!keep) return packing;

    int32_t *place = row_map_take(batch, used);
    uint64_t *keys = staging_take(&batch->staging, packing.kept, sizeof *keys);
    for (int32_t i = 0; i < packing.kept; i++) {
        if (i < kept) place[keep[i]] = i;
        keys[i] = i < kept ? batch->keys[keep[i]] : 0;
    }
    packing.keep = on_device(batch, keep);
    packing.place = on_device(batch, place);
    packing.kept_keys = on_device(batch, keys);
    return packing;
}

/* In place, and the same in both directions. */
static void drop_embeddings(const Parameters *p, const Encoder *encoder, const EncoderPass *pass,
                            void *values) {
    const StackShape *s = &encoder->stack.shape;
    const Dropout dropout = {(float)s->dropout, SITE_EMBEDDINGS, pass->stack.packing.keys};
    if (pass->stack.mode != STACK_INFER && s->dropout > 0)
        mix(p, (Mix){pass->batch.padded, s->width, dropout, .in = values, .out = values});
}

void *encoder_forward(const Parameters *p, const Encoder *e, EncoderPass *pass,
                      const Workspace *work) {
    Batch *batch = &pass->batch;
    batch_send(batch);
    p->device->ops->embed_forward(
        p->device,
        &(EmbedForward){batch->padded, e->stack.shape.width, on_device(batch, batch->tokens),
                        on_device(batch, batch->positions), weights_of(p, e->words),
                        weights_of(p, e->positions), work->branch, weights_of(p, e->types)});
    norm_forward(p, &e->norm, &pass->embedded,
                 (NormForward){batch->padded, .branch = work->branch});
    drop_embeddings(p, e, pass, pass->embedded.out);
    return stack_forward(p, &e->stack, &pass->stack, work, pass->embedded.out);
}

void encoder_backward(const Parameters *p, const Encoder *e, const EncoderPass *pass,
                      const Workspace *work) {
    const Batch *batch = &pass->batch;
    stack_backward(p, &e->stack, &pass->stack, work);
    drop_embeddings(p, e, pass, work->d);
    norm_backward(p, &e->norm, &pass->embedded,
                  (NormBackward){batch->padded, .d_out = work->d, .d_residual = work->d_residual});
    sparse_gradient_begin(p, e->positions);
    sparse_gradient_begin(p, e->types);
    p->device->ops->embed_backward(
        p->device,
        &(EmbedBackward){batch->rows, e->stack.shape.width, on_device(batch, batch->tokens),
                         on_device(batch, batch->positions), work->d_residual,
                         gradients_of(p, e->words), gradients_of(p, e->positions),
                         gradients_of(p, e->types)});
}
