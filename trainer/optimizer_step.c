#include "trainer/optimizer_step.h"

#include "kernels/clip_and_scale.h"

static Device *device_of(const Stepper *s) {
    return s->model->parameters.device;
}

bool stepper_open(Stepper *s, Model *model, const Config *config, StepState start, Error *error) {
    *s = (Stepper){.model = model, .config = config};
    Device *device = device_of(s);
    s->buffers = device->ops->allocate_pinned(device, STEPS_IN_FLIGHT * sizeof *s->buffers);
    for (int i = 0; i < STEPS_IN_FLIGHT; i++) s->arrived[i] = device->ops->fence_create(device);
    if (!s->buffers) return FAIL_MEMORY(error);

    if (device->precision != PRECISION_FP16) start.loss_scale = 1;
    if (start.loss_scale == 0) start.loss_scale = INITIAL_LOSS_SCALE;
    device->ops->upload(device, QUEUE_COMPUTE, model->state, &start, sizeof start);
    parameters_cast(&model->parameters);
    return device_finish(device, error);
}

void stepper_close(Stepper *s) {
    if (!s->model) return;
    Device *device = device_of(s);
    device->ops->release_pinned(device, s->buffers, STEPS_IN_FLIGHT * sizeof *s->buffers);
    for (int i = 0; i < STEPS_IN_FLIGHT; i++) device->ops->fence_destroy(device, s->arrived[i]);

    for (int i = 0; i < 2; i++) captured_graph_destroy(&s->updates[i], device);
    *s = (Stepper){0};
}

static void clip_and_update(const void *stepper) {
    const Stepper *s = stepper;
    const Model *m = s->model;
    Device *device = device_of(s);
    /* Ranks have added up the gradient's squares already. */
    device->ops->clip_and_scale(
        device, &(ClipAndScale){.count = m->sharding.ranks > 1 ? 0 : m->layout.trainable_end,
                                .clip = (float)s->config->train.clip,
                                .gradients = m->parameters.gradients,
                                .state = m->state,
                                .dynamic_scale = device->precision == PRECISION_FP16});
    optimizer_update(m->optimizer, &m->sharding,
                     (Update){.config = s->config,
                              .layout = &m->layout,
                              .parameters = &m->parameters,
                              .state = &m->optimizer_state,
                              .step = m->state});
}

void stepper_update(Stepper *s, int64_t step, double lr) {
    Device *device = device_of(s);
    StepState *state = s->model->state;
    StepBuffer *buffer = &s->buffers[step % STEPS_IN_FLIGHT];

    buffer->lr = optimizer_rates(s->config, lr);
    device->ops->upload(device, QUEUE_COMPUTE, &state->lr, &buffer->lr, sizeof buffer->lr);
    captured_graph_run(&s->updates[s->model->parameters.head_only], device, clip_and_update, s);
    device->ops->download(device, QUEUE_COMPUTE, &buffer->result, state, sizeof *state);
    device->ops->fence_place(device, QUEUE_COMPUTE, s->arrived[step % STEPS_IN_FLIGHT]);
}

bool stepper_result(Stepper *s, int64_t step, StepState *result, Error *error) {
    if (!device_wait(device_of(s), s->arrived[step % STEPS_IN_FLIGHT], error)) return false;
    *result = s->buffers[step % STEPS_IN_FLIGHT].result;
    return true;
}
