#include "common/objectives/objective.h"

#include "common/base/random.h"
#include "common/models/model.h"
#include "common/objectives/causal_lm/causal_lm.h"
#include "common/objectives/contrastive/contrastive.h"
#include "common/objectives/distill/distill.h"
#include "common/objectives/mexma/mexma.h"

const Objective *const objectives[] = {
    &causal_lm_objective, &mexma_objective, &contrastive_objective, &distill_objective, NULL,
};

void one_term_weights(const Config *config, double weights[LOSS_TERMS]) {
    (void)config;
    weights[0] = 1;
}

const Objective *config_objective(const Config *config) {
    for (const Objective *const *row = objectives; *row; row++)
        if (strcmp((*row)->name, config->train.objective) == 0) return *row;
    return config_architecture(config)->objective;
}

DataFormatId config_format_id(const Config *config) {
    const DataFormatId own = config_objective(config)->data;
    return own == FORMAT_TOKENS && strcmp(config->data.format, "chat") == 0 ? FORMAT_CHAT : own;
}

PairExtra config_pair_extra(const Config *config) {
    const PairExtra extra = config_objective(config)->extra;
    return extra == EXTRA_NEGATIVE && !*config->data.negative_column ? EXTRA_NONE : extra;
}

static void set_objective(ModelConfig *model, const Objective *objective) {
    if (objective->head != model->objective->head) model->head = (HeadConfig){0};
    if (objective->is_encoder)
        model->transformer.untied = false;
    else
        model->pooling = (PoolingConfig){0};
    model->objective = objective;
}

void objective_apply(ModelConfig *model, const Config *config) {
    set_objective(model, config_objective(config));
    model->first_token_loss = strcmp(config->loss.input, "first_token") == 0;
}

void objective_assume_encoder(ModelConfig *model) {
    if (!model->objective->is_encoder) set_objective(model, &contrastive_objective);
}

const char *objective_term_name(const Objective *objective, const Config *config, int term) {
    double weights[LOSS_TERMS] = {0};
    objective->loss_weights(config, weights);
    const bool unused =
        objective->optional.keys && objective->optional.term == term && weights[term] == 0;
    return unused ? NULL : objective->term_names[term];
}

Label objective_choices(void) {
    Label words = {.text = "auto"};
    for (const Objective *const *row = objectives; *row; row++)
        words = label_format("%s %s", words.text, (*row)->name);
    return words;
}

bool step_goes_on(const Step *step) {
    return !step->goes_on || step->goes_on(step->listener);
}

bool step_begin_backward(Model *model, const Step *step, int64_t pass) {
    model->parameters.accumulate = pass > 0;
    if (step->before_backward) step->before_backward(step->listener, pass);
    return step_goes_on(step);
}

void step_all_gather(const Step *step, void *memory, size_t bytes_per_rank) {
    if (step->all_gather) step->all_gather(step->listener, memory, bytes_per_rank);
}

LossScales step_loss_scales(const Model *model, const Step *step) {
    LossScales scales = {0};
    model->config.objective->loss_weights(step->config, scales.in_loss);
    for (int t = 0; t < LOSS_TERMS; t++) {
        scales.in_term[t] = step->counts.items[t] > 0 ? 1 / (double)step->counts.items[t] : 0;
        scales.in_loss[t] *= scales.in_term[t];
    }
    return scales;
}

void step_add_loss(const Model *m, const LossScales *scales, int term, const float *losses,
                   int64_t count) {
    Device *device = m->parameters.device;
    Sum op = {.count = count,
              .weight = scales->in_loss[term],
              .values = losses,
              .total = &m->state->loss_sum};
    device->ops->sum(device, &op);
    op.weight = scales->in_term[term];
    op.total = &m->state->term_sums[term];
    if (m->config.objective->term_names[term] || !m->optimizer) device->ops->sum(device, &op);
}

uint64_t step_dropout_key(const Step *step, int64_t batch, int64_t sample) {
    const int64_t index = step->first_sample + batch * step->config->train.batch + sample;
    return random_at(random_at((uint64_t)step->config->run.seed, STREAM_DROPOUT), (uint64_t)index);
}

LossScales eval_begin(const Model *model) {
    Device *device = model->parameters.device;
    LossScales scales = {0};
    for (int t = 0; t < LOSS_TERMS; t++) scales.in_term[t] = 1;
    device->ops->clear(device, model->state, sizeof *model->state);
    return scales;
}

bool eval_finish(const Model *model, LossTotals *totals, Error *error) {
    Device *device = model->parameters.device;
    StepState result;
    device->ops->download(device, QUEUE_COMPUTE, &result, model->state, sizeof result);
    if (!device_finish(device, error)) return false;
    for (int t = 0; t < LOSS_TERMS; t++) totals->sums[t] += result.term_sums[t];
    return true;
}

bool objective_evaluate(Model *model, const Samples *samples, LossTotals *totals, Error *error) {
    model->config.objective->count_items(samples, &totals->counts);
    return model->config.objective->eval_step(model, samples, totals, error);
}

double loss_term(const LossTotals *totals, int term) {
    const int64_t count = totals->counts.items[term];
    return count > 0 ? totals->sums[term] / (double)count : 0;
}

double weighted_loss(const Objective *objective, const Config *config, const LossTotals *totals) {
    double weights[LOSS_TERMS] = {0}, loss = 0;
    objective->loss_weights(config, weights);
    for (int t = 0; t < LOSS_TERMS; t++) loss += weights[t] * loss_term(totals, t);
    return loss;
}

const char *model_title(const ModelConfig *config) {
    return config->objective->title ? config->objective->title : config->architecture->title;
}
