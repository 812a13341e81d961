/* MEXMA's losses and their gradients. */
#include "common/objectives/mexma/mexma.h"

#include "common/models/model.h"

static void loss_weights(const Config *config, double weights[LOSS_TERMS]) {
    weights[TERM_SRC_MLM] = weights[TERM_TRG_MLM] = config->loss.mlm / SIDES;
    weights[TERM_CLS] = config->loss.cls;
    weights[TERM_KOLEO] = config->loss.koleo;
}

/* Takes the sentence embeddings out of the encoder's rows, and returns the head's input. Without a
 * pooler, the encoder has left each embedding where the head wants it. */
static const void *pool_forward(const Model *model, const Mexma *m, const void *encoded) {
    const Parameters *p = &model->parameters;
    const int64_t n = m->counts.items[TERM_KOLEO], T = m->head_pass.packing.rows;
    const int64_t C = m->head.config.width;
    const bool pooler = model->config.head.pooler;
    gather_rows(p, encoded, m->first_rows, n, C, pooler ? m->firsts : m->embeddings);
    if (!pooler) return encoded;
    linear_forward(p, &m->pooler,
                   (LinearForward){.rows = n, .in = m->firsts, .out = m->embeddings});
    p->device->ops->tanh_forward(p->device,
                                 &(TanhForward){.count = n * C, .values = m->embeddings});
    gather_rows(p, encoded, m->other_rows, T, C, m->head_in);
    add_rows(p, m->embeddings, m->embedding_at, T, C, m->head_in);
    return m->head_in;
}

/* Joins the embeddings' gradient to that of the head's input, in the workspace's `d`. */
static void pool_backward(const Model *model, const Mexma *m) {
    const Parameters *p = &model->parameters;
    const int64_t n = m->counts.items[TERM_KOLEO], T = m->head_pass.packing.rows;
    const int64_t C = m->head.config.width;
    const Workspace *work = &m->head_pass.work;
    if (!model->config.head.pooler) {
        add_rows(p, m->d_embeddings, m->embedding_at, T, C, work->d);
        return;
    }
    add_rows(p, work->d, m->first_rows, n, C, m->d_embeddings);
    p->device->ops->tanh_backward(
        p->device,
        &(TanhBackward){.count = n * C, .values = m->embeddings, .d_values = m->d_embeddings});
    linear_backward(p, &m->pooler,
                    (LinearBackward){.rows = n,
                                     .in = m->firsts,
                                     .d_out = m->d_embeddings,
                                     .d_in = m->d_firsts,
                                     .d_bias = gradients_of(p, m->pooler.bias)});
    gather_rows(p, work->d, m->other_rows, T, C, work->branch);
    gather_rows(p, m->d_firsts, m->embedding_at, T, C, work->d);
    add_rows(p, work->branch, NULL, T, C, work->d);
}

/* From the head's input to each target's loss, and with a state, back into the workspace's `d`. */
static void mlm_loss(const Model *model, Mexma *m, const void *in, const LossScales *scales,
                     const StepState *state) {
    const Parameters *p = &model->parameters;
    const int64_t targets = m->head_pass.packing.outputs, dense = model->config.head.dense;
    /* [tokens, width] -> [targets, width] */
    void *hidden[1 + MAX_DENSE] = {transformer_forward(p, &m->head, &m->head_pass, in)};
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

/* Adds the sent batch's share of each term to the state. In training, finds its gradient. */
static void run_batch(const Model *model, const LossScales *scales) {
    Mexma *m = model->objective_state;
    const Parameters *p = &model->parameters;
    const StepState *state = pass_trains(m->mode) ? model->state : NULL;
    const bool has_targets = m->head_pass.packing.outputs > 0;

    /* [2 tokens] -> [tokens, width] */
    const void *encoded = transformer_forward(p, &model->transformer, &m->encoder_pass, NULL);
    const void *head_in = pool_forward(model, m, encoded);
    m->sentence_loss.alignment_weight = (float)scales->in_loss[TERM_CLS];
    m->sentence_loss.spread_weight = (float)scales->in_loss[TERM_KOLEO];
    m->sentence_loss.state = state;
    p->device->ops->sentence_loss(p->device, &m->sentence_loss);
    if (has_targets) mlm_loss(model, m, head_in, scales, state);
    add_terms(model, m, scales);
    if (!state) return;

    if (!has_targets) skip_mlm_backward(model, m);
    pool_backward(model, m);
    transformer_backward(p, &model->transformer, &m->encoder_pass);
}

static bool train_step(Model *model, const Step *step) {
    const LossScales scales = step_loss_scales(model, step);
    for (int64_t i = 0; i < step->config->train.accumulate; i++) {
        if (!step_begin_backward(model, step, i)) return false;
        mexma_send_batch(model, &step->batches[i], step, i);
        run_batch(model, &scales);
    }
    return true;
}

static bool eval_step(Model *model, const Samples *samples, LossTotals *totals, Error *error) {
    Device *device = model->parameters.device;
    StepState result;
    device->ops->clear(device, model->state, sizeof *model->state);
    mexma_send_batch(model, samples, NULL, 0);
    run_batch(model, &(LossScales){.in_term = {1, 1, 1, 1}});
    device->ops->download(device, QUEUE_COMPUTE, &result, model->state, sizeof result);
    if (!device_finish(device, error)) return false;
    for (int t = 0; t < LOSS_TERMS; t++) totals->sums[t] += result.term_sums[t];
    totals->embeddings = ((const Mexma *)model->objective_state)->embeddings;
    return true;
}

const Objective mexma_objective = {
    .name = "mexma",
    .title = "MEXMA",
    .data = FORMAT_PAIRS,
    .term_names = {"src_mlm_loss", "trg_mlm_loss", "cls_loss", "koleo_loss"},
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
