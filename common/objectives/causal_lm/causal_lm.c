#include "common/objectives/causal_lm/causal_lm.h"

#include "common/base/random.h"
#include "common/models/model.h"
#include "common/nn/captured_graph.h"
#include "common/nn/lm_head.h"

typedef struct {
    Batch *batch;
    TransformerPass pass;
    LmHeadActivations head;
    LossScales scales;
    int64_t document_token; /* or NO_TOKEN */
    float *losses;          /* on the host, to score */
    /* A graph holds addresses and flags: so one for each of the batch's buffers, to write or
     * accumulate. Unless it is cut into documents, every batch has the same shape and scales. */
    CapturedGraph graphs[2][2];
} CausalLm;

static void destroy(void *state, Device *device) {
    CausalLm *lm = state;
    for (int i = 0; i < 4; i++) captured_graph_destroy(&lm->graphs[i / 2][i % 2], device);
}

static bool create(Model *m, Error *error) {
    m->objective_state = arena_host(&m->arena, sizeof(CausalLm), destroy, error);
    return m->objective_state != NULL;
}

static bool plan(Model *m, const Workload *w, Error *error) {
    CausalLm *lm = m->objective_state;
    Arena *arena = &m->arena;
    /* Scoring takes enough rows for fast matmuls, and no more. */
    const int64_t enough = arena->device->is_gpu ? 8192 : 768;
    m->eval_batch = w->seq_len < enough ? enough / w->seq_len : 1;
    const int64_t windows = w->score ? m->eval_batch : w->batch.samples;
    const int64_t tokens = windows * w->seq_len;
    lm->document_token = w->mask_documents ? w->document_token : NO_TOKEN;
    if (!(lm->batch = batch_plan(arena, tokens, w->mask_documents ? tokens : windows, 0, error)) ||
        !pass_create(&lm->pass, &m->transformer, arena, workload_mode(w), tokens, false, error))
        return false;
    lm->head = lm_head_plan(arena, m->config.transformer.vocab, lm->pass.packing.rows, true);
    return !w->score ||
           (lm->losses = arena_host(arena, (size_t)tokens * sizeof(float), NULL, error));
}

static void loss_weights(const Config *config, double weights[LOSS_TERMS]) {
    (void)config;
    weights[0] = 1;
}

static void count_items(const Samples *samples, LossCounts *counts) {
    for (int64_t i = 0; i < samples->count; i++) counts->tokens += samples->lengths[i] - 1;
    counts->items[0] = counts->tokens;
}

/* Each token's target is the next. The document token starts a sequence, and is still the target of
 * the one before, so that no prediction rests on another document. */
static void add_window(const Model *m, const int32_t *tokens, int64_t length, uint64_t key) {
    const CausalLm *lm = m->objective_state;
    for (int64_t first = 0, end = 1; first < length; first = end++) {
        while (end < length && tokens[end] != lm->document_token) end++;
        batch_add(lm->batch, tokens + first, tokens + first + 1, end - first,
                  m->config.transformer.first_position,
                  key && first > 0 ? random_at(key, (uint64_t)(length + first)) : key);
    }
}

/* `step` is NULL where there is no dropout. */
static void send_batch(Model *m, const Samples *samples, const Step *step, int64_t index) {
    CausalLm *lm = m->objective_state;
    const int32_t *tokens = samples->tokens;
    batch_start(lm->batch, lm->batch->max_rows);
    for (int64_t i = 0; i < samples->count; tokens += samples->lengths[i++])
        add_window(m, tokens, samples->lengths[i] - 1, step ? step_dropout_key(step, index, i) : 0);
    lm->pass.packing = batch_packing(lm->batch, lm->batch->sequences, NULL, 0);
    batch_send(lm->batch);
}

/* Each row's loss. With a `state`, also their gradient at the transformer's output. */
static void forward(const Model *m, const StepState *state) {
    CausalLm *lm = m->objective_state;
    const LmHeadLoss loss = {
        .rows = lm->pass.packing.rows,
        .used = lm->batch->rows,
        .in = transformer_forward(&m->parameters, &m->transformer, &lm->pass, NULL),
        .targets = on_device(lm->batch, lm->batch->targets),
        .state = state,
        .split = lm->batch->rows,
        .weights = {(float)lm->scales.in_loss[0]},
        .d_in = lm->pass.work.d,
    };
    lm_head_loss(&m->parameters, &m->transformer.lm_head, &lm->head, &loss);
}

static void forward_and_backward(const void *model) {
    const Model *m = model;
    CausalLm *lm = m->objective_state;
    forward(m, m->state);
    step_add_loss(m, &lm->scales, 0, lm->head.losses, lm->batch->rows);
    transformer_backward(&m->parameters, &m->transformer, &lm->pass);
}

static bool train_step(Model *m, const Step *step) {
    CausalLm *lm = m->objective_state;
    const Parameters *p = &m->parameters;
    lm->scales = step_loss_scales(m, step);
    for (int64_t i = 0; i < step->config->train.accumulate; i++) {
        if (!step_begin_backward(m, step, i)) return false;
        send_batch(m, &step->batches[i], step, i);
        /* A pass that hands its gradients to other ranks places fences, which no graph can hold. */
        if (p->on_gradients || lm->document_token != NO_TOKEN)
            forward_and_backward(m);
        else
            captured_graph_run(&lm->graphs[lm->batch->current][p->accumulate], p->device,
                               forward_and_backward, m);
    }
    return true;
}

static bool eval_step(Model *m, const Samples *samples, LossTotals *totals, Error *error) {
    CausalLm *lm = m->objective_state;
    Device *device = m->parameters.device;
    send_batch(m, samples, NULL, 0);
    forward(m, NULL);
    device->ops->download(device, QUEUE_COMPUTE, lm->losses, lm->head.losses,
                          (size_t)lm->batch->rows * sizeof *lm->losses);
    if (!device_finish(device, error)) return false;
    for (int64_t i = 0; i < lm->batch->rows; i++) totals->sums[0] += lm->losses[i];
    return true;
}

const Objective causal_lm_objective = {
    .name = "causal_lm",
    .data = FORMAT_TOKENS,
    .perplexity = true,
    .create = create,
    .plan = plan,
    .loss_weights = loss_weights,
    .count_items = count_items,
    .train_step = train_step,
    .eval_step = eval_step,
};
