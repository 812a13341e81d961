/* GPT's forward and backward passes. Each sub-layer leaves its output in `branch`, and the next
 * LayerNorm drops it out and adds it to the residual stream on the way. */
#include "common/models/gpt.h"

/* Block l's sites are 3 l and up; the final LayerNorm counts as the start of one more block. */
enum { SITE_BEFORE_NORM_1, SITE_ATTENTION, SITE_BEFORE_NORM_2, SITES };

static Dropout dropout_at(const Gpt *gpt, const GptPass *pass, int64_t l, int site) {
    const GptShape *s = &gpt->shape;
    double probability = site == SITE_ATTENTION                 ? s->attention_dropout
                         : site == SITE_BEFORE_NORM_1 && l == 0 ? s->embedding_dropout
                                                                : s->residual_dropout;
    return (Dropout){gpt_trains(pass->mode) ? (float)probability : 0, (uint32_t)(SITES * l + site),
                     on_device(&pass->batch, pass->batch.keys)};
}

/* Generation has no padding, which would overwrite the cache. */
static int64_t rows_of(const GptPass *pass) {
    return pass->mode == GPT_GENERATE ? pass->batch.rows : pass->batch.padded;
}

static Attention attention_at(const Gpt *gpt, const GptPass *pass, int64_t l) {
    const Batch *batch = &pass->batch;
    const Attention op = {
        .rows = rows_of(pass),
        .sequences = batch->sequences,
        .longest = batch->longest,
        .heads = gpt->shape.heads,
        .head_size = gpt->shape.width / gpt->shape.heads,
        .offsets = on_device(batch, batch->offsets),
        .causal = true,
        .dropout = dropout_at(gpt, pass, l, SITE_ATTENTION),
        .out = pass->blocks[l].attended,
        .log_sum_exp = pass->blocks[l].log_sum_exp,
    };
    return attention_over(gpt->parameters.device, pass->blocks[l].qkv, op);
}

/* From the first LayerNorm's output to the last activation, with `branch` as a buffer. */
static void block_middle(const Gpt *gpt, GptPass *pass, int64_t l, void *branch) {
    const Parameters *p = &gpt->parameters;
    const GptBlock *w = &gpt->blocks[l];
    const GptBlockActivations *a = &pass->blocks[l];
    const int64_t rows = rows_of(pass), cached = pass->batch.positions[0];
    Device *device = p->device;
    const Attention attention = attention_at(gpt, pass, l);
    void *qkv = element_at(device, a->qkv, cached * w->qkv.out_width);

    linear_forward(p, &w->qkv, (LinearForward){rows, .in = a->norm_1.out, .out = qkv});
    if (cached > 0)
        device->ops->attention_decode(device, &(AttentionDecode){
                                                  .length = cached + 1,
                                                  .heads = attention.heads,
                                                  .kv_heads = attention.kv_heads,
                                                  .head_size = attention.head_size,
                                                  .q = qkv,
                                                  .k = attention.k,
                                                  .v = attention.v,
                                                  .kv_stride = attention.kv_stride,
                                                  .out = a->attended,
                                              });
    else
        attention_forward(device, &attention, pass->batch.rows);
    linear_forward(p, &w->attention_out, (LinearForward){rows, .in = a->attended, .out = branch});

    norm_forward(p, &w->norm_2, &a->norm_2,
                 (NormForward){rows, .dropout = dropout_at(gpt, pass, l, SITE_BEFORE_NORM_2),
                               .residual = a->norm_1.sum, .branch = branch});
    linear_forward(p, &w->up,
                   (LinearForward){rows, .activation = gpt->shape.gelu, .in = a->norm_2.out,
                                   .linear = a->up_linear, .out = a->up});
}

static void block_forward(const Gpt *gpt, GptPass *pass, int64_t l) {
    const Parameters *p = &gpt->parameters;
    const GptBlock *w = &gpt->blocks[l];
    const GptBlockActivations *a = &pass->blocks[l];
    const int64_t rows = rows_of(pass);
    const void *residual = l > 0 ? pass->blocks[l - 1].norm_2.sum : NULL;

    norm_forward(p, &w->norm_1, &a->norm_1,
                 (NormForward){rows, .dropout = dropout_at(gpt, pass, l, SITE_BEFORE_NORM_1),
                               .residual = residual, .branch = pass->branch});
    block_middle(gpt, pass, l, pass->branch);
    linear_forward(p, &w->down, (LinearForward){rows, .in = a->up, .out = pass->branch});
}

/* Rebuilds a block's activations from its input, in buffers that its backward pass has yet to fill.
 */
static void block_recompute(const Gpt *gpt, GptPass *pass, int64_t l) {
    const Normed *saved = &pass->blocks[l].norm_1;
    norm_forward(&gpt->parameters, &gpt->blocks[l].norm_1,
                 &(Normed){pass->d_narrow, saved->out, saved->statistics},
                 (NormForward){rows_of(pass), .branch = saved->sum});
    block_middle(gpt, pass, l, pass->d_narrow);
}

/* Takes the gradient of a LayerNorm's output from `d_narrow` into the stream, and returns that of
 * the branch, which `last` ended. */
static const void *stream_backward(const Gpt *gpt, GptPass *pass, const Norm *norm,
                                   const Normed *saved, Dropout dropout, const Linear *last) {
    return residual_backward(
        &gpt->parameters, norm, saved, last,
        (NormBackward){rows_of(pass), .dropout = dropout, .d_out = pass->d_narrow,
                       .d_sum = norm == &gpt->final_norm ? NULL : pass->d_residual,
                       .d_residual = pass->d_residual, .d_branch = pass->branch});
}

/* From the gradient of this block's MLP to that of the branch before the block. */
static const void *block_backward(const Gpt *gpt, GptPass *pass, int64_t l, const void *d_branch) {
    const Parameters *p = &gpt->parameters;
    const GptBlock *w = &gpt->blocks[l];
    const GptBlockActivations *a = &pass->blocks[l];
    const Attention attention = attention_at(gpt, pass, l);
    const int64_t rows = rows_of(pass);
    void *d_narrow = pass->d_narrow, *d_wide = pass->d_wide;

    linear_backward(p, &w->down,
                    (LinearBackward){rows, .in_activation = gpt->shape.gelu,
                                     .in_linear = a->up_linear, .in = a->up, .d_out = d_branch,
                                     .d_in = d_wide, .d_in_bias = gradients_of(p, w->up.bias)});
    linear_backward(p, &w->up,
                    (LinearBackward){rows, .in = a->norm_2.out, .d_out = d_wide, .d_in = d_narrow});
    d_branch = stream_backward(gpt, pass, &w->norm_2, &a->norm_2,
                               dropout_at(gpt, pass, l, SITE_BEFORE_NORM_2), &w->attention_out);

    linear_backward(p, &w->attention_out,
                    (LinearBackward){rows, .in = a->attended, .d_out = d_branch, .d_in = d_narrow});
    attention_backward(p->device, &attention, pass->batch.rows, d_narrow, d_wide,
                       pass->attention_scratch);
    linear_backward(p, &w->qkv,
                    (LinearBackward){rows, .in = a->norm_1.out, .d_out = d_wide, .d_in = d_narrow,
                                     .d_bias = gradients_of(p, w->qkv.bias)});
    return stream_backward(gpt, pass, &w->norm_1, &a->norm_1,
                           dropout_at(gpt, pass, l, SITE_BEFORE_NORM_1),
                           l > 0 ? &w[-1].down : NULL);
}

void gpt_forward(const Gpt *gpt, GptPass *pass) {
    const Parameters *p = &gpt->parameters;
    const Batch *batch = &pass->batch;
    const int64_t L = gpt->shape.layers;

    p->device->ops->embed_forward(
        p->device, &(EmbedForward){rows_of(pass), gpt->shape.width, on_device(batch, batch->tokens),
                                   on_device(batch, batch->positions), weights_of(p, gpt->tokens),
                                   weights_of(p, gpt->positions), pass->branch});
    for (int64_t l = 0; l < L; l++) block_forward(gpt, pass, l);
    norm_forward(p, &gpt->final_norm, &pass->final,
                 (NormForward){rows_of(pass),
                               .dropout = dropout_at(gpt, pass, L, SITE_BEFORE_NORM_1),
                               .residual = pass->blocks[L - 1].norm_2.sum, .branch = pass->branch});
}

static void head_loss(const Gpt *gpt, GptPass *pass, double weight, const StepState *state) {
    vocabulary_loss(&gpt->parameters, &gpt->head,
                    &(VocabularyLoss){
                        .rows = rows_of(pass),
                        .used = pass->batch.rows,
                        .classes = gpt->shape.vocab,
                        .chunk = pass->chunk,
                        .targets = on_device(&pass->batch, pass->batch.targets),
                        .split = pass->batch.rows,
                        .weights = {(float)weight},
                        .state = state,
                        .in = pass->final.out,
                        .d_in = pass->d_narrow,
                        .logits = pass->logits,
                        .losses = pass->losses,
                    });
}

void gpt_score(const Gpt *gpt, GptPass *pass) {
    head_loss(gpt, pass, 0, NULL);
}

void gpt_backward(const Gpt *gpt, GptPass *pass, double weight, StepState *state) {
    const Parameters *p = &gpt->parameters;
    const Batch *batch = &pass->batch;
    const int64_t L = gpt->shape.layers;

    head_loss(gpt, pass, weight, state);
    p->device->ops->sum(p->device, &(Sum){batch->rows, weight, pass->losses, &state->loss_sum});
    const void *d_branch =
        stream_backward(gpt, pass, &gpt->final_norm, &pass->final,
                        dropout_at(gpt, pass, L, SITE_BEFORE_NORM_1), &gpt->blocks[L - 1].down);
    for (int64_t l = L - 1; l >= 0; l--) {
        if (pass->mode == GPT_RECOMPUTE && l < L - 1) block_recompute(gpt, pass, l);
        d_branch = block_backward(gpt, pass, l, d_branch);
        gradients_finished(p, gpt->blocks[l].qkv.weight);
    }
    /* The tied head has written the token table's gradient. */
    sparse_gradient_begin(p, gpt->positions);
    p->device->ops->embed_backward(
        p->device, &(EmbedBackward){batch->rows, gpt->shape.width, on_device(batch, batch->tokens),
                                    on_device(batch, batch->positions), d_branch,
                                    gradients_of(p, gpt->tokens), gradients_of(p, gpt->positions)});
}

void gpt_predict(const Gpt *gpt, GptPass *pass) {
    const Parameters *p = &gpt->parameters;
    const void *last =
        element_at(p->device, pass->final.out, (pass->batch.rows - 1) * gpt->shape.width);
    linear_forward(p, &gpt->head, (LinearForward){1, .in = last, .out = pass->logits});
}
