#include "trainer/optimizer_step.h"

#include "common/base/random.h"
#include "common/run/role_device.h"
#include "kernels/clip_and_scale.h"
#include "trainer/optimizer.h"

#include <assert.h>

static Device *device_of(const Stepper *s) {
    return s->model->parameters->device;
}

bool stepper_open(Stepper *s, Instance *model, const Config *config, StepState start,
                  Error *error) {
    *s = (Stepper){model, config};
    Device *device = device_of(s);
    s->buffers = device->ops->allocate_pinned(device, STEPS_IN_FLIGHT * sizeof *s->buffers);
    for (int i = 0; i < STEPS_IN_FLIGHT; i++) s->arrived[i] = device->ops->fence_create(device);
    if (!s->buffers) return FAIL_MEMORY(error);

    if (device->precision != PRECISION_FP16) start.loss_scale = 1;
    if (start.loss_scale == 0) start.loss_scale = INITIAL_LOSS_SCALE;
    device->ops->upload(device, QUEUE_COMPUTE, model->state, &start, sizeof start);
    parameters_narrow(model->parameters, model->layout);
    return device_finish(device, error);
}

void stepper_close(Stepper *s) {
    if (!s->model) return;
    Device *device = device_of(s);
    device->ops->release_pinned(device, s->buffers, STEPS_IN_FLIGHT * sizeof *s->buffers);
    for (int i = 0; i < STEPS_IN_FLIGHT; i++) device->ops->fence_destroy(device, s->arrived[i]);
    for (int turn = 0; turn < 2; turn++)
        for (int i = 0; i < 2; i++) replay_destroy(&s->passes[turn][i], device);
    replay_destroy(&s->update, device);
    *s = (Stepper){0};
}

static void run_text_passes(const void *argument) {
    const Stepper *s = argument;
    Instance *model = s->model;
    /* Each target weighs the same in the step, however the step is split. */
    const double targets = (double)model->train.batch.rows * (double)batches_per_step(s->config);
    gpt_forward(&model->gpt, &model->train);
    gpt_backward(&model->gpt, &model->train, 1 / targets, model->state);
}

static void accumulate_text(Stepper *s, const Samples *samples, uint64_t noise,
                            int64_t first_draw) {
    const Parameters *p = s->model->parameters;
    const int64_t T = s->config->data.seq_len;
    const int32_t *tokens = samples->tokens;
    Batch *batch = &s->model->train.batch;
    assert(samples->count == s->config->train.batch);
    batch_clear(batch);
    for (int64_t i = 0; i < samples->count; i++, tokens += T + 1)
        batch_add(batch, tokens, tokens + 1, T, 0, random_at(noise, (uint64_t)(first_draw + i)));
    batch_send(batch);
    /* A pass that hands its gradients to other ranks places fences, which a graph cannot hold. */
    if (p->on_finished)
        run_text_passes(s);
    else
        replay_run(&s->passes[batch->staging.turn][p->accumulate], p->device, run_text_passes, s);
}

void stepper_accumulate(Stepper *s, const Samples *samples, int64_t first_draw,
                        const PairCounts *step) {
    Instance *model = s->model;
    const uint64_t noise = random_at((uint64_t)s->config->run.seed, STREAM_DROPOUT);
    if (model->family == FAMILY_GPT) {
        accumulate_text(s, samples, noise, first_draw);
    } else {
        const LossWeights weights = loss_weights(s->config);
        mexma_pass_load(&model->pairs, &model->mexma, samples, noise, first_draw);
        mexma_run(&model->mexma, &model->pairs, &weights, step, model->state);
    }
    model->parameters->accumulate = true;
}

static void run_update(const void *argument) {
    const Stepper *s = argument;
    const Instance *model = s->model;
    Device *device = device_of(s);
    device->ops->step_decide(device,
                             &(StepDecide){model->layout->length, (float)s->config->train.clip,
                                           model->parameters->gradients, model->state,
                                           device->precision == PRECISION_FP16});
    optimizer_update(model, s->config);
}

void stepper_update(Stepper *s, int64_t step, double lr) {
    Device *device = device_of(s);
    StepState *state = s->model->state;
    StepBuffer *buffer = &s->buffers[step % STEPS_IN_FLIGHT];

    buffer->lr = optimizer_rates(s->config, lr);
    device->ops->upload(device, QUEUE_COMPUTE, &state->lr, &buffer->lr, sizeof buffer->lr);
    replay_run(&s->update, device, run_update, s);
    device->ops->download(device, QUEUE_COMPUTE, &buffer->result, state, sizeof *state);
    device->ops->fence_place(device, QUEUE_COMPUTE, s->arrived[step % STEPS_IN_FLIGHT]);
    s->model->parameters->accumulate = false;
}

bool stepper_result(Stepper *s, int64_t step, StepState *result, Error *error) {
    if (!device_wait(device_of(s), s->arrived[step % STEPS_IN_FLIGHT], error)) return false;
    *result = s->buffers[step % STEPS_IN_FLIGHT].result;
    return true;
}
