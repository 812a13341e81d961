#include "common/objectives/contrastive/contrastive.h"

#include "common/objectives/contrastive/contrastive_loss.h"
#include "common/objectives/sentence_pass.h"

typedef struct {
    int columns; /* the two sides, and in training any hard negative */
    SentencePass pass;
    ContrastiveLoss *loss;
} State;

static bool create(Model *model, Error *error) {
    return (model->objective_state = arena_host(&model->arena, sizeof(State), NULL, error)) != NULL;
}

static bool plan(Model *model, const Workload *w, Error *error) {
    State *s = model->objective_state;
    s->columns = SIDES + (!w->score && *w->settings->data.negative_column);
    return sentence_pass_plan(&s->pass, model, w, s->columns, error) &&
           (s->loss = contrastive_loss_plan(model, w, 0, s->columns, model->pooler.width, error));
}

static void count_items(const Samples *samples, LossCounts *counts) {
    counts->tokens += pair_tokens_of(samples, samples->sequences);
    counts->items[0] += SIDES * samples->count;
}

static const void *forward(Model *model, const Step *step, int64_t index) {
    State *s = model->objective_state;
    return sentence_pass_forward(&s->pass, model, &step->batches[index], s->columns, step, index);
}

static void backward(Model *model, const LossScales *scales, void *d_embeddings) {
    (void)scales;
    State *s = model->objective_state;
    sentence_pass_backward(&s->pass, model, d_embeddings);
}

static bool train_step(Model *model, const Step *step) {
    const State *s = model->objective_state;
    return contrastive_loss_step(s->loss, model, step,
                                 &(EncoderPasses){.forward = forward, .backward = backward});
}

static bool eval_step(Model *model, const Samples *samples, LossTotals *totals, Error *error) {
    State *s = model->objective_state;
    const LossScales scales = eval_begin(model);
    totals->embeddings = sentence_pass_forward(&s->pass, model, samples, SIDES, NULL, 0);
    totals->width = model->pooler.width;
    contrastive_loss_score(s->loss, model, samples, totals->embeddings, &scales);
    return eval_finish(model, totals, error);
}

const Objective contrastive_objective = {
    .name = "contrastive",
    .data = FORMAT_PAIRS,
    .keys = ENCODER_KEYS CONTRASTIVE_KEYS "data.negative_column\n",
    .is_encoder = true,
    .extra = EXTRA_NEGATIVE,
    .create = create,
    .plan = plan,
    .loss_weights = one_term_weights,
    .count_items = count_items,
    .train_step = train_step,
    .eval_step = eval_step,
};
