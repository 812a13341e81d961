#include "trainer/step.h"

#include "common/base/random.h"

bool step_accumulate(Instance *model, const Config *config, const int32_t *tokens,
                     int64_t first_draw, Error *error) {
    const int64_t T = config->data.seq_len;
    const uint64_t noise = random_at((uint64_t)config->run.seed, STREAM_DROPOUT);
    GptPass *pass = &model->train;
    if (!device_finish(model->gpt.parameters.device, error)) return false;

    batch_clear(&pass->batch);
    for (int64_t i = 0; i < config->train.batch; i++, tokens += T + 1)
        batch_add(&pass->batch, tokens, tokens + 1, T, 0,
                  random_at(noise, (uint64_t)(first_draw + i)));
    /* Each target weighs the same in the step, however the step is split. */
    double targets = (double)pass->batch.rows * (double)config->train.accumulate;
    gpt_forward(&model->gpt, pass);
    gpt_backward(&model->gpt, pass, 1 / targets, model->state);
    return true;
}

static void update_range(const Instance *model, AdamW op, int64_t first, int64_t end) {
    const Parameters *p = &model->gpt.parameters;
    op.count = end - first;
    op.state = model->state;
    op.gradients = p->gradients + first;
    op.weights = p->weights + first;
    op.first_moments = model->first_moments + first;
    op.second_moments = model->second_moments + first;
    p->device->ops->adamw(p->device, &op);
}

bool step_update(Instance *model, const Config *config, double lr, StepState *result,
                 Error *error) {
    const Layout *layout = &model->gpt.layout;
    Device *device = model->gpt.parameters.device;
    AdamW adamw = {.lr = lr,
                   .beta1 = config->train.betas[0],
                   .beta2 = config->train.betas[1],
                   .epsilon = config->train.eps};

    device->ops->step_decide(device, &(StepDecide){layout->length, (float)config->train.clip,
                                                   model->gpt.parameters.gradients, model->state});
    update_range(model, adamw, layout->matrices, layout->length);
    adamw.weight_decay = config->train.weight_decay;
    update_range(model, adamw, 0, layout->matrices);
    device->ops->download(device, result, model->state, sizeof *result);
    return device_finish(device, error);
}
