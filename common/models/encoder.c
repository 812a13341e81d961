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

bool encoder_pass_plan(EncoderPass *pass, const Encoder *encoder, Arena *arena, int64_t max_rows,
                       int64_t max_sequences, size_t extra, Error *error) {
    encoder_pass_destroy(pass);
    pass->stack.layers = calloc((size_t)encoder->stack.shape.layers, sizeof(StackActivations));
    if (!pass->stack.layers) return FAIL_MEMORY(error);
    return batch_plan(&pass->batch, arena, max_rows, max_sequences, packing_bytes(max_rows) + extra,
                      error);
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

Packing packing_of(Batch *batch, int64_t sequences, const int32_t *keep, int64_t kept) {
    const int64_t rows = batch->offsets[sequences];
    Packing packing = {rows,
                       sequences,
                       batch->longest,
                       on_device(batch, batch->offsets),
                       on_device(batch, batch->keys),
                       .kept = keep ? kept : rows};
    if (!keep) return packing;

    int32_t *place = staging_take(&batch->staging, rows, sizeof *place);
    uint64_t *keys = staging_take(&batch->staging, kept, sizeof *keys);
    for (int64_t r = 0; r < rows; r++) place[r] = -1;
    for (int32_t i = 0; i < kept; i++) {
        place[keep[i]] = i;
        keys[i] = batch->keys[keep[i]];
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
        mix(p, (Mix){pass->batch.rows, s->width, dropout, .in = values, .out = values});
}

void *encoder_forward(const Parameters *p, const Encoder *e, EncoderPass *pass,
                      const Workspace *work) {
    const Batch *batch = &pass->batch;
    staging_send(&batch->staging);
    p->device->ops->embed_forward(
        p->device,
        &(EmbedForward){batch->rows, e->stack.shape.width, on_device(batch, batch->tokens),
                        on_device(batch, batch->positions), weights_of(p, e->words),
                        weights_of(p, e->positions), work->branch, weights_of(p, e->types)});
    norm_forward(p, &e->norm, &pass->embedded, (NormForward){batch->rows, .branch = work->branch});
    drop_embeddings(p, e, pass, pass->embedded.out);
    return stack_forward(p, &e->stack, &pass->stack, work, pass->embedded.out);
}

void encoder_backward(const Parameters *p, const Encoder *e, const EncoderPass *pass,
                      const Workspace *work) {
    const Batch *batch = &pass->batch;
    stack_backward(p, &e->stack, &pass->stack, work);
    drop_embeddings(p, e, pass, work->d);
    norm_backward(p, &e->norm, &pass->embedded,
                  (NormBackward){batch->rows, .d_out = work->d, .d_residual = work->d_residual,
                                 .d_branch = work->branch});
    p->device->ops->embed_backward(
        p->device, &(EmbedBackward){
                       batch->rows, e->stack.shape.width, on_device(batch, batch->tokens),
                       on_device(batch, batch->positions), work->branch, gradients_of(p, e->words),
                       gradients_of(p, e->positions), gradients_of(p, e->types)});
}
