/* The loss of the next token: over every token of a window, or over a conversation's targets. */
#include "common/objectives/causal_lm/causal_lm.h"

#include "common/base/random.h"
#include "common/models/model.h"
#include "common/nn/captured_graph.h"
#include "common/nn/lm_head.h"

#include <assert.h>

/* Two maps of our own, and a packing that keeps some rows. */
enum { ROW_MAPS = 2 + 3 };

typedef struct {
    Batch *batch;
    TransformerPass pass;
    LmHeadActivations head;
    LossScales scales;
    int64_t document_token; /* or NO_TOKEN */
    float *losses;          /* on the host, to score */
    const int32_t *targets; /* on the device: of each row that the head takes */
    int64_t target_count;

    /* Conversations differ in length, so each batch lays its activations out anew in `memory`. */
    bool conversations;
    PassMode mode;
    Arena memory;

    /* A graph holds addresses and flags: so one for each of the batch's buffers, to write or
     * accumulate. Only batches of whole windows all have the same shape and scales. */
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

/* For the rows of the packing. Returns the bytes. */
static size_t plan_activations(const Model *m, Arena arena, PassMode mode) {
    CausalLm *lm = m->objective_state;
    const TransformerConfig *t = &m->config.transformer;
    lm->pass.mode = mode;
    lm->pass.work = workspace_plan(t, &arena, mode, lm->pass.packing.rows);
    pass_plan(&lm->pass, &m->transformer, &arena, lm->conversations);
    lm->head = lm_head_plan(&arena, t->vocab, lm->pass.packing.outputs, !lm->conversations);
    return arena.used;
}

static size_t measure(const Model *m, PassMode mode) {
    return plan_activations(m, (Arena){.device = m->arena.device}, mode);
}

/* With every token a target. */
static size_t measure_tokens(const Model *m, int64_t tokens, PassMode mode) {
    CausalLm *lm = m->objective_state;
    const int64_t rows = rows_padded(m->arena.device, tokens);
    lm->pass.packing = (Packing){.rows = rows, .outputs = rows};
    return measure(m, mode);
}

/* The tokens of the usual micro-batch, and of the largest. */
static BatchSize planned_size(Model *m, const Workload *w) {
    /* Scoring takes enough rows for fast matmuls, and no more. */
    const int64_t enough = m->arena.device->is_gpu ? 8192 : 768;
    if (w->conversations && !w->score) return w->batch;
    m->eval_batch = w->conversations ? enough / 8 : w->seq_len < enough ? enough / w->seq_len : 1;
    const int64_t samples = w->score ? m->eval_batch : w->batch.samples;
    const int64_t tokens = !w->conversations     ? samples * w->seq_len
                           : w->seq_len < enough ? enough
                                                 : w->seq_len;
    return (BatchSize){.samples = samples, .usual_tokens = tokens, .most_tokens = tokens};
}

static bool plan(Model *m, const Workload *w, Error *error) {
    CausalLm *lm = m->objective_state;
    Arena *arena = &m->arena;
    const BatchSize size = planned_size(m, w);
    const int64_t most = size.most_tokens, layers = m->config.transformer.layers;
    lm->conversations = w->conversations;
    lm->document_token = w->mask_documents && !w->conversations ? w->document_token : NO_TOKEN;
    lm->mode = workload_mode(w);
    if (!(lm->batch = batch_plan(arena, most, w->mask_documents ? most : size.samples,
                                 w->conversations ? ROW_MAPS : 0, error)) ||
        !(lm->pass.blocks =
              arena_host(arena, (size_t)layers * sizeof *lm->pass.blocks, NULL, error)))
        return false;
    const size_t worst = measure_tokens(m, most, workload_leanest_mode(w));
    lm->memory = arena_part(arena, measure_tokens(m, size.usual_tokens, lm->mode), worst);
    plan_activations(m, lm->memory, lm->mode);
    return !w->score || (lm->losses = arena_host(arena, (size_t)most * sizeof(float), NULL, error));
}

static void count_items(const Samples *samples, LossCounts *counts) {
    const int32_t *labels = samples->labels;
    for (int64_t s = 0, at = 0; s < samples->count; at += samples->lengths[s++]) {
        counts->tokens += samples->lengths[s] - 1;
        if (!labels) counts->items[0] += samples->lengths[s] - 1;
        for (int32_t i = 1; labels && i < samples->lengths[s]; i++)
            counts->items[0] += labels[at + i] != NO_TARGET;
    }
}

/* Each token's target is the next label. The document token starts a sequence, and is still the
 * target of the one before, so that no prediction rests on another document. */
static void add_sample(const Model *m, const int32_t *tokens, const int32_t *labels, int64_t length,
                       uint64_t key) {
    const CausalLm *lm = m->objective_state;
    for (int64_t first = 0, end = 1; first < length; first = end++) {
        while (end < length && tokens[end] != lm->document_token) end++;
        batch_add(lm->batch, tokens + first, labels + first + 1, end - first,
                  m->config.transformer.first_position,
                  key && first > 0 ? random_at(key, (uint64_t)(length + first)) : key);
    }
}

/* Only the rows that have a target go on after the last attention. */
static void select_targets(const Model *m) {
    CausalLm *lm = m->objective_state;
    Batch *batch = lm->batch;
    int32_t *rows = batch_row_map(batch, batch->rows), *targets = batch_row_map(batch, batch->rows);
    lm->target_count = 0;
    for (int32_t row = 0; row < batch->rows; row++) {
        if (batch->targets[row] == NO_TARGET) continue;
        rows[lm->target_count] = row;
        targets[lm->target_count++] = batch->targets[row];
    }
    lm->targets = on_device(batch, targets);
    lm->pass.packing = batch_packing(batch, batch->sequences, rows, lm->target_count);
    const bool too_large = lm->mode == PASS_TRAIN && measure(m, PASS_TRAIN) > lm->memory.size;
    plan_activations(m, lm->memory, too_large ? PASS_RECOMPUTE : lm->mode);
}

/* Takes from the samples as many as there is room for. `step` is NULL where there is no dropout. */
static void send_batch(Model *m, Samples *samples, const Step *step, int64_t index) {
    CausalLm *lm = m->objective_state;
    Batch *batch = lm->batch;
    batch_start(batch, batch->max_rows);
    for (int64_t i = 0;
         samples->count > 0 && batch->rows + *samples->lengths - 1 <= batch->max_rows;
         i++, samples->count--) {
        const int32_t length = *samples->lengths++;
        add_sample(m, samples->tokens, lm->conversations ? samples->labels : samples->tokens,
                   length - 1, step ? step_dropout_key(step, index, i) : 0);
        samples->tokens += length;
        if (lm->conversations) samples->labels += length;
    }
    if (lm->conversations) {
        select_targets(m);
    } else {
        lm->targets = on_device(batch, batch->targets);
        lm->target_count = batch->rows;
        lm->pass.packing = batch_packing(batch, batch->sequences, NULL, 0);
    }
    batch_send(batch);
}

/* Each target's loss. With a `state`, also their gradient at the transformer's output. */
static void forward(const Model *m, const StepState *state) {
    CausalLm *lm = m->objective_state;
    const LmHeadLoss loss = {
        .rows = lm->pass.packing.outputs,
        .used = lm->target_count,
        .in = transformer_forward(&m->parameters, &m->transformer, &lm->pass, NULL),
        .targets = lm->targets,
        .adapters = with_keys(lm->pass.work.adapters, lm->pass.packing.output_keys),
        .state = state,
        .split = lm->target_count,
        .weights = {(float)lm->scales.in_loss[0]},
        .d_in = lm->pass.work.d,
    };
    lm_head_loss(&m->parameters, &m->transformer.lm_head, &lm->head, &loss);
}

static void forward_and_backward(const void *model) {
    const Model *m = model;
    CausalLm *lm = m->objective_state;
    forward(m, m->state);
    step_add_loss(m, &lm->scales, 0, lm->head.losses, lm->target_count);
    transformer_backward(&m->parameters, &m->transformer, &lm->pass);
}

static bool train_step(Model *m, const Step *step) {
    CausalLm *lm = m->objective_state;
    const Parameters *p = &m->parameters;
    lm->scales = step_loss_scales(m, step);
    for (int64_t i = 0; i < step->config->train.accumulate; i++) {
        if (!step_begin_backward(m, step, i)) return false;
        Samples samples = step->batches[i];
        send_batch(m, &samples, step, i);
        assert(samples.count == 0);
        /* A pass that overlaps collectives places fences, which no graph can hold. */
        if (p->on_gradients || p->before_weights || lm->conversations ||
            lm->document_token != NO_TOKEN)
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
    for (Samples rest = *samples; rest.count > 0;) {
        send_batch(m, &rest, NULL, 0);
        forward(m, NULL);
        device->ops->download(device, QUEUE_COMPUTE, lm->losses, lm->head.losses,
                              (size_t)lm->target_count * sizeof *lm->losses);
        if (!device_finish(device, error)) return false;
        for (int64_t i = 0; i < lm->target_count; i++) totals->sums[0] += lm->losses[i];
    }
    return true;
}

const Objective causal_lm_objective = {
    .name = "causal_lm",
    .data = FORMAT_TOKENS,
    .keys = "",
    .perplexity = true,
    .create = create,
    .plan = plan,
    .loss_weights = one_term_weights,
    .count_items = count_items,
    .train_step = train_step,
    .eval_step = eval_step,
};
