/* MEXMA's losses and their gradients. */
#include "common/objectives/mexma/mexma.h"

#include "common/models/model.h"

static void loss_weights(const Config *config, double weights[LOSS_TERMS]) {
    weights[TERM_SRC_MLM] = weights[TERM_TRG_MLM] = config->loss.mlm / SIDES;
    weights[TERM_CLS] = config->loss.cls;
    weights[TERM_KOLEO] = config->loss.koleo;
    weights[TERM_CONTRASTIVE] = config->loss.contrastive;
}

/* The head's vectors are as wide as a token and come before any module, which might shrink them to
 * unit length. */
static PoolRows pooling_for_head(const Mexma *m) {
    PoolRows op = pooling_of(&m->pooler, &m->pooler_activations, 0, m->encoded, m->pooled);
    op.sequences = m->counts.items[TERM_KOLEO];
    return op;
}

/* Runs the encoder on the batch that was sent, and returns the clean sentences' embeddings. */
static const void *encode(const Model *model) {
    Mexma *m = model->objective_state;
    const Parameters *p = &model->parameters;
    Device *device = p->device;
    m->encoded = transformer_forward(p, &model->transformer, &m->encoder_pass, NULL);
    const PoolRows pooling = pooling_for_head(m);
    if (m->in_place)
        gather_rows(p, m->encoded, m->first_rows, pooling.sequences, pooling.width, m->pooled);
    else
        device->ops->pool_forward(device, &pooling);
    if (m->tanh_layer.weight) {
        linear_forward(
            p, &m->tanh_layer,
            (LinearForward){.rows = pooling.sequences, .in = m->pooled, .out = m->before_tanh});
        device->ops->activate_forward(device,
                                      &(ActivateForward){.count = pooling.sequences * pooling.width,
                                                         .function = POINTWISE_TANH,
                                                         .in = m->before_tanh,
                                                         .out = m->after_tanh});
    }
    return m->sentence_loss.embeddings =
               pooling_is_plain(&m->pooler.config)
                   ? head_vectors(m)
                   : pooler_forward(p, &m->pooler, &m->pooler_activations, m->encoded);
}

/* From the gradients of the embeddings, and of the head's input in the workspace's `d`. */
static void encode_backward(const Model *model, Mexma *m) {
    const Parameters *p = &model->parameters;
    Device *device = p->device;
    const PoolRows pooling = pooling_for_head(m);
    const int64_t n = pooling.sequences, C = pooling.width;
    const int64_t outputs = m->encoder_pass.packing.outputs;
    const Workspace *work = &m->encoder_pass.work;
    const bool plain = pooling_is_plain(&m->pooler.config);
    void *d_embeddings = m->sentence_loss.d_embeddings, *d_pooled = m->d_pooled[0];
    gather_rows(p, work->d, m->first_rows, n, C, d_pooled);
    if (plain) add_rows(p, d_embeddings, NULL, n, C, d_pooled);
    if (m->tanh_layer.weight) {
        device->ops->activate_backward(device, &(ActivateBackward){.count = n * C,
                                                                   .function = POINTWISE_TANH,
                                                                   .in = m->before_tanh,
                                                                   .d_values = d_pooled});
        linear_backward(p, &m->tanh_layer,
                        (LinearBackward){.rows = n,
                                         .in = m->pooled,
                                         .d_out = d_pooled,
                                         .d_in = m->d_pooled[1],
                                         .d_bias = gradients_of(p, m->tanh_layer.bias)});
        d_pooled = m->d_pooled[1];
    }
    if (p->head_only) return;

    gather_rows(p, work->d, m->other_rows, outputs, C, work->branch);
    copy_rows(p, work->branch, outputs, C, work->d);
    if (m->in_place)
        add_rows(p, d_pooled, m->pooled_at, outputs, C, work->d);
    else
        device->ops->pool_backward(
            device, &(PoolRowsBackward){.forward = pooling, .d_out = d_pooled, .d_in = work->d});
    if (!plain) pooler_backward(p, &m->pooler, &m->pooler_activations, d_embeddings, work->d);
    transformer_backward(p, &model->transformer, &m->encoder_pass);
}

/* From the encoder's rows to each target's loss, and with a state, back into the workspace's `d`.
 */
static void mlm_loss(const Model *model, Mexma *m, const LossScales *scales,
                     const StepState *state) {
    const Parameters *p = &model->parameters;
    const int64_t targets = m->head_pass.packing.outputs, dense = model->config.head.dense;
    const int64_t T = m->head_pass.packing.rows, C = m->head.config.width;
    gather_rows(p, m->encoded, m->other_rows, T, C, m->head_in);
    add_rows(p, head_vectors(m), m->pooled_at, T, C, m->head_in);
    /* [tokens, width] -> [targets, width] */
    void *hidden[1 + MAX_DENSE] = {transformer_forward(p, &m->head, &m->head_pass, m->head_in)};
    for (int64_t i = 0; i < dense; i++) {
        hidden[i + 1] = m->dense_out[i];
        linear_forward(p, &m->dense[i],
                       (LinearForward){.rows = targets,
                                       .activation = ACTIVATION_GELU_EXACT,
                                       .in = hidden[i],
                                       .linear = m->dense_linear[i],
                                       .out = hidden[i + 1]});
    }
    /* The gradient alternates between two buffers, so as to end in the first. */
    void *d[2] = {m->head_pass.work.d, m->head_pass.work.d_residual};
    const LmHeadLoss loss = {
        .rows = targets,
        .used = m->counts.items[TERM_SRC_MLM] + m->counts.items[TERM_TRG_MLM],
        .in = hidden[dense],
        .targets = m->targets,
        .state = state,
        .split = m->counts.items[TERM_SRC_MLM],
        .weights = {(float)scales->in_loss[TERM_SRC_MLM], (float)scales->in_loss[TERM_TRG_MLM]},
        .d_in = d[dense % 2],
        .in_activation = dense > 0 ? ACTIVATION_GELU_EXACT : ACTIVATION_NONE,
        .in_linear = dense > 0 ? m->dense_linear[dense - 1] : NULL,
        .d_in_bias = dense > 0 ? gradients_of(p, m->dense[dense - 1].bias) : NULL,
    };
    lm_head_loss(p, &m->vocabulary, &m->lm_head, &loss);
    if (!state) return;
    for (int64_t i = dense - 1; i >= 0; i--) {
        const LinearBackward op = {
            .rows = targets,
            .in_activation = i > 0 ? ACTIVATION_GELU_EXACT : ACTIVATION_NONE,
            .in_linear = i > 0 ? m->dense_linear[i - 1] : NULL,
            .in = hidden[i],
            .d_out = d[(i + 1) % 2],
            .d_in = d[i % 2],
            .d_in_bias = i > 0 ? gradients_of(p, m->dense[i - 1].bias) : NULL,
        };
        linear_backward(p, &m->dense[i], op);
    }
    transformer_backward(p, &m->head, &m->head_pass);
}

/* With no targets the head does not run, and every gradient that it would have written is zero. */
static void skip_mlm_backward(const Model *model, const Mexma *m) {
    const Parameters *p = &model->parameters;
    clear_rows(p->device, m->head_pass.work.d, m->head.config.width, 0, m->head_pass.packing.rows);
    if (!p->accumulate)
        p->device->ops->clear(p->device, p->gradients,
                              (size_t)model->layout.trainable_end * sizeof(float));
}

static void add_terms(const Model *model, const Mexma *m, const LossScales *scales) {
    const float *values[LOSS_TERMS] = {
        [TERM_SRC_MLM] = m->lm_head.losses,
        [TERM_TRG_MLM] = m->lm_head.losses + m->counts.items[TERM_SRC_MLM],
        [TERM_CLS] = m->sentence_loss.alignment,
        [TERM_KOLEO] = m->sentence_loss.spread,
    };
    for (int t = 0; t <= TERM_KOLEO; t++)
        step_add_loss(model, scales, t, values[t], m->counts.items[t]);
}

/* Adds the encoded batch's share of MEXMA's own terms to the state. In training, it finds their
 * gradient too, with what `d_contrastive` adds to that of the embeddings unless it is NULL. */
static void finish_batch(Model *model, const LossScales *scales, void *d_contrastive) {
    Mexma *m = model->objective_state;
    const Parameters *p = &model->parameters;
    const StepState *state = pass_trains(m->mode) ? model->state : NULL;
    const bool has_targets = m->head_pass.packing.outputs > 0;
    SentenceLoss *sentences = &m->sentence_loss;

    sentences->alignment_weight = (float)scales->in_loss[TERM_CLS];
    sentences->spread_weight = (float)scales->in_loss[TERM_KOLEO];
    sentences->state = state;
    p->device->ops->sentence_loss(p->device, sentences);
    if (has_targets) mlm_loss(model, m, scales, state);
    add_terms(model, m, scales);
    if (!state) return;

    if (!has_targets) skip_mlm_backward(model, m);
    if (d_contrastive)
        add_rows(p, d_contrastive, NULL, SIDES * sentences->pairs, sentences->width,
                 sentences->d_embeddings);
    encode_backward(model, m);
}

static const void *begin_batch(Model *model, const Step *step, int64_t index) {
    mexma_send_batch(model, &step->batches[index], step, index);
    return encode(model);
}

static bool train_step(Model *model, const Step *step) {
    const Mexma *m = model->objective_state;
    if (m->contrastive)
        return contrastive_loss_step(
            m->contrastive, model, step,
            &(EncoderPasses){.forward = begin_batch, .backward = finish_batch});
    const LossScales scales = step_loss_scales(model, step);
    for (int64_t i = 0; i < step->config->train.accumulate; i++) {
        if (!step_begin_backward(model, step, i)) return false;
        begin_batch(model, step, i);
        finish_batch(model, &scales, NULL);
    }
    return true;
}

static bool eval_step(Model *model, const Samples *samples, LossTotals *totals, Error *error) {
    const Mexma *m = model->objective_state;
    const LossScales scales = eval_begin(model);
    mexma_send_batch(model, samples, NULL, 0);
    totals->embeddings = encode(model);
    totals->width = m->pooler.width;
    finish_batch(model, &scales, NULL);
    if (m->contrastive)
        contrastive_loss_score(m->contrastive, model, samples, totals->embeddings, &scales);
    return eval_finish(model, totals, error);
}

const Objective mexma_objective = {
    .name = "mexma",
    .title = "MEXMA",
    .data = FORMAT_PAIRS,
    .term_names = {"src_mlm_loss", "trg_mlm_loss", "cls_loss", "koleo_loss", "contrastive_loss"},
    .optional = {.term = TERM_CONTRASTIVE,
                 .weight_key = "loss.contrastive",
                 .keys = CONTRASTIVE_KEYS},
    .keys = ENCODER_KEYS CONTRASTIVE_KEYS
    "data.mask_probability\nmodel.head_layers\nmodel.head_heads\nmodel.head_ffn\nmodel.head_dense\n"
    "model.head_dropout\nmodel.head_init\nmodel.pooler\nloss.mlm\nloss.cls\nloss.koleo\n"
    "loss.contrastive\ntrain.freeze_steps\n",
    .is_encoder = true,
    .no_attention_dropout = true,
    .masks = true,
    .head = &mexma_head,
    .create = mexma_create,
    .plan = mexma_plan,
    .loss_weights = loss_weights,
    .count_items = mexma_count_items,
    .train_step = train_step,
    .eval_step = eval_step,
};
