#include "trainer/step.h"

#include "common/base/random.h"
#include "common/run/compute.h"
#include "kernels/decide.h"
#include "trainer/optimizer.h"

static Device *device_of(const Stepper *s) {
    return s->model->parameters->device;
}

bool stepper_open(Stepper *s, Instance *model, const Config *config, StepState start,
                  Error *error) {
    *s = (Stepper){model, config};
    Device *device = device_of(s);
    s->results = device->ops->allocate_pinned(device, STEPS_IN_FLIGHT * sizeof *s->results);
    for (int i = 0; i < STEPS_IN_FLIGHT; i++) s->arrived[i] = device->ops->fence_create(device);
    if (!s->results) return FAIL_MEMORY(error);

    if (device->precision != PRECISION_FP16) start.loss_scale = 1;
    if (start.loss_scale == 0) start.loss_scale = INITIAL_LOSS_SCALE;
    device->ops->upload(device, QUEUE_COMPUTE, model->state, &start, sizeof start);
    parameters_narrow(model->parameters, model->layout);
    return device_finish(device, error);
}

void stepper_close(Stepper *s) {
    if (!s->model) return;
    Device *device = device_of(s);
    device->ops->release_pinned(device, s->results, STEPS_IN_FLIGHT * sizeof *s->results);
    for (int i = 0; i < STEPS_IN_FLIGHT; i++) device->ops->fence_destroy(device, s->arrived[i]);
    *s = (Stepper){0};
}

static void accumulate_text(Instance *model, const Config *config, const Samples *samples,
                            uint64_t noise, int64_t first_draw) {
    const int64_t T = config->data.seq_len;
    const int32_t *tokens = samples->tokens;
    GptPass *pass = &model->train;
    batch_clear(&pass->batch);
    for (int64_t i = 0; i < samples->count; i++, tokens += T + 1)
        batch_add(&pass->batch, tokens, tokens + 1, T, 0,
                  random_at(noise, (uint64_t)(first_draw + i)));
    /* Each target weighs the same in the step, however the step is split. */
    double targets = (double)pass->batch.rows * (double)batches_per_step(config);
    gpt_forward(&model->gpt, pass);
    gpt_backward(&model->gpt, pass, 1 / targets, model->state);
}

void stepper_accumulate(Stepper *s, const Samples *samples, int64_t first_draw,
                        const PairCounts *step) {
    Instance *model = s->model;
    const uint64_t noise = random_at((uint64_t)s->config->run.seed, STREAM_DROPOUT);
    if (model->family == FAMILY_GPT) {
        accumulate_text(model, s->config, samples, noise, first_draw);
        return;
    }
    const LossWeights weights = loss_weights(s->config);
    mexma_pass_load(&model->pairs, &model->mexma, samples, noise, first_draw);
    mexma_run(&model->mexma, &model->pairs, &weights, step, model->state);
}

void stepper_update(Stepper *s, int64_t step, double lr) {
    const Instance *model = s->model;
    const Config *config = s->config;
    const Layout *layout = model->layout;
    Device *device = device_of(s);

    device->ops->step_decide(device, &(StepDecide){layout->length, (float)config->train.clip,
                                                   model->parameters->gradients, model->state,
                                                   device->precision == PRECISION_FP16});
    optimizer_update(model, config, lr);
    device->ops->download(device, QUEUE_COMPUTE, &s->results[step % STEPS_IN_FLIGHT], model->state,
                          sizeof *model->state);
    device->ops->fence_place(device, QUEUE_COMPUTE, s->arrived[step % STEPS_IN_FLIGHT]);
}

bool stepper_result(Stepper *s, int64_t step, StepState *result, Error *error) {
    if (!device_wait(device_of(s), s->arrived[step % STEPS_IN_FLIGHT], error)) return false;
    *result = s->results[step % STEPS_IN_FLIGHT];
    return true;
}
