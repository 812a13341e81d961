#include "common/objectives/distill/distill.h"

#include "common/objectives/sentence_pass.h"

typedef struct {
    SentencePass pass;
    void *targets;      /* [pairs, width]: the teacher's embeddings */
    void *d_embeddings; /* [SIDES, pairs, width] */
    float *losses;      /* [SIDES, pairs] */
} State;

static bool create(Model *model, Error *error) {
    return (model->objective_state = arena_host(&model->arena, sizeof(State), NULL, error)) != NULL;
}

static bool plan(Model *model, const Workload *w, Error *error) {
    State *s = model->objective_state;
    const int64_t pairs = w->batch.samples;
    s->targets = arena_tensor(&model->arena, pairs, model->pooler.width);
    s->d_embeddings = arena_tensor(&model->arena, SIDES * pairs, model->pooler.width);
    s->losses = arena_take(&model->arena, SIDES, pairs, sizeof(float));
    return sentence_pass_plan(&s->pass, model, w, SIDES, error);
}

static void count_items(const Samples *samples, LossCounts *counts) {
    counts->tokens += pair_tokens_of(samples, SIDES);
    counts->items[0] += SIDES * samples->count;
}

/* The teacher reads the third sequence of each pair, in as many batches as it needs. */
static void embed_targets(Model *teacher, const Samples *samples, void *targets) {
    const Parameters *p = &teacher->parameters;
    const int64_t width = teacher->pooler.width;
    const int32_t *tokens = samples->tokens, *lengths = samples->lengths;
    Batch *batch = teacher->embedding.batch;
    for (int64_t first = 0; first < samples->count; first += batch->sequences) {
        batch_start(batch, batch->max_rows);
        for (int64_t i = first;
             i < samples->count && batch->rows + lengths[SIDES] <= batch->max_rows;
             i++, lengths += samples->sequences) {
            tokens += lengths[0] + lengths[1];
            batch_add_sentence(batch, tokens, NULL, lengths[SIDES],
                               teacher->config.transformer.first_position, 0);
            tokens += lengths[SIDES];
        }
        const void *embeddings =
            inference_embeddings(&teacher->embedding, p, &teacher->transformer, &teacher->pooler,
                                 teacher->config.prompt_tokens[0]);
        copy_rows(p, embeddings, batch->sequences, width,
                  element_at(p->device, targets, first * width));
    }
}

/* Adds a micro-batch's loss, and returns its embeddings. With a `step`, finds their gradient. */
static const void *forward(Model *model, const Samples *samples, const LossScales *scales,
                           const Step *step, int64_t index) {
    State *s = model->objective_state;
    Device *device = model->parameters.device;
    embed_targets(model->teacher, samples, s->targets);
    const SquaredError op = {
        .rows = SIDES * samples->count,
        .target_rows = samples->count,
        .width = model->pooler.width,
        .weight = (float)scales->in_loss[0],
        .state = step ? model->state : NULL,
        .values = sentence_pass_forward(&s->pass, model, samples, SIDES, step, index),
        .targets = s->targets,
        .d_values = s->d_embeddings,
        .losses = s->losses,
    };
    device->ops->squared_error(device, &op);
    step_add_loss(model, scales, 0, s->losses, op.rows);
    return op.values;
}

static bool train_step(Model *model, const Step *step) {
    State *s = model->objective_state;
    const LossScales scales = step_loss_scales(model, step);
    for (int64_t i = 0; i < step->config->train.accumulate; i++) {
        if (!step_begin_backward(model, step, i)) return false;
        forward(model, &step->batches[i], &scales, step, i);
        sentence_pass_backward(&s->pass, model, s->d_embeddings);
    }
    return true;
}

static bool eval_step(Model *model, const Samples *samples, LossTotals *totals, Error *error) {
    const LossScales scales = eval_begin(model);
    totals->embeddings = forward(model, samples, &scales, NULL, 0);
    totals->width = model->pooler.width;
    return eval_finish(model, totals, error);
}

const Objective distill_objective = {
    .name = "distill",
    .data = FORMAT_PAIRS,
    .keys = ENCODER_KEYS "train.teacher\ntrain.teacher_side\ntrain.teacher_seq_len\n",
    .is_encoder = true,
    .extra = EXTRA_TEACHER,
    .create = create,
    .plan = plan,
    .loss_weights = one_term_weights,
    .count_items = count_items,
    .train_step = train_step,
    .eval_step = eval_step,
};
