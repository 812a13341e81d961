#include "trainer/selftest/synthetic_run.h"

#include "common/base/number.h"
#include "common/base/process.h"
#include "trainer/optimizer_step.h"
#include "trainer/selftest/synthetic_data.h"

#include <stdlib.h>

/* A prime, so that the rows of a matrix which repeats with it still differ. */
enum { PERIOD = 131071 };

/* Initialising a large model takes longer than timing it, so a tensor repeats itself. */
static bool initialise_tensor(const Model *model, const Tensor *tensor, void *period,
                              Error *error) {
    const Parameters *p = &model->parameters;
    Device *device = p->device;
    Tensor start = *tensor;
    if (start.count > PERIOD) start.count = PERIOD;
    if (!parameters_initialise(p, &start, 1, error)) return false;
    if (tensor->count <= PERIOD) return true;

    const bool rounded = only_rounded(p, tensor);
    char *weights = rounded ? operand_of(p, tensor) : (void *)weights_of(p, tensor);
    const size_t size = rounded ? device->element_size : sizeof(float);
    device->ops->download(device, QUEUE_COMPUTE, period, weights, PERIOD * size);
    if (!device_finish(device, error)) return false;
    for (int64_t first = PERIOD; first < tensor->count; first += PERIOD) {
        const int64_t count = tensor->count - first < PERIOD ? tensor->count - first : PERIOD;
        device->ops->upload(device, QUEUE_COMPUTE, weights + (size_t)first * size, period,
                            (size_t)count * size);
    }
    return device_finish(device, error);
}

static bool initialise(const Model *model, Error *error) {
    float *period = malloc(PERIOD * sizeof *period);
    bool ok = period || FAIL_MEMORY(error);
    for (const Tensor *t = model->layout.first; ok && t; t = t->next)
        ok = initialise_tensor(model, t, period, error);
    free(period);
    return ok;
}

static void launch_step(Stepper *stepper, SyntheticData *data, int64_t step) {
    const Benchmark *b = data->benchmark;
    const Samples samples = synthetic_batch(data, step);
    const Objective *objective = b->model.objective;
    Step passes = {
        .config = stepper->config, .batches = &samples, .first_sample = (step - 1) * b->batch};
    objective->count_items(&samples, &passes.counts);
    objective->train_step(stepper->model, &passes);
    stepper_update(stepper, step, b->lr);
}

static bool await_step(Stepper *stepper, int64_t step, Timing *timing, Error *error) {
    StepState result;
    if (!stepper_result(stepper, step, &result, error)) return false;
    if (step <= (int64_t)LENGTH(timing->losses)) timing->losses[step - 1] = result.loss;
    timing->last_loss = result.loss;
    return true;
}

static bool take_steps(Stepper *stepper, SyntheticData *data, const SyntheticRun *r, Timing *timing,
                       Error *error) {
    /* As in a run, the host stays a step ahead of a GPU. */
    const int64_t lead = stepper->model->parameters.device->is_gpu;
    double start = 0;
    int64_t step = 0;
    while (step < r->steps || clock_now() - start < r->seconds) {
        launch_step(stepper, data, ++step);
        if (step > r->untimed) timing->tokens += synthetic_tokens(&r->benchmark, step);
        if (step > lead && !await_step(stepper, step - lead, timing, error)) return false;
        if (step - lead == r->untimed) start = clock_now();
    }
    if (lead > 0 && !await_step(stepper, step, timing, error)) return false;
    timing->seconds = clock_now() - start;
    timing->timed = step - r->untimed;
    return true;
}

bool synthetic_run_train(Device *device, const SyntheticRun *r, Timing *timing, Error *error) {
    const Benchmark *b = &r->benchmark;
    const Workload workload = synthetic_workload(b);
    const Config config = {
        .run = {.seed = 1, .ranks = 1},
        .data.seq_len = b->seq_len,
        .loss = {.mlm = 1, .cls = 1, .koleo = 0.01},
        .train = {.batch = b->batch,
                  .accumulate = 1,
                  .embedding_lr = AUTO,
                  .betas = {0.9, 0.95},
                  .eps = 1e-8,
                  .weight_decay = 0.1,
                  .clip = 1},
    };
    SCOPED(model_destroy) Model model = {0};
    SCOPED(stepper_close) Stepper stepper = {0};
    SCOPED(synthetic_data_close) SyntheticData data = {0};
    *timing = (Timing){0};
    /* A scale that these small batches do not overflow, so that fp16 skips no step. */
    const bool ok =
        synthetic_data_open(&data, b, error) &&
        model_create(&model, device, &b->model, &workload, error) && initialise(&model, error) &&
        stepper_open(&stepper, &model, &config, (StepState){.loss_scale = 1024}, error) &&
        take_steps(&stepper, &data, r, timing, error);
    timing->bytes = model.arena.size;
    timing->parameters = ok ? model.layout.parameters : 0;
    timing->frozen = ok ? model.layout.frozen : 0;
    return ok;
}

static bool fits(Device *device, const Benchmark *b, size_t bytes) {
    const Workload workload = synthetic_workload(b);
    SCOPED(model_destroy) Model model = {0};
    Error ignored;
    return model_measure(&model, device, &b->model, &workload, &ignored) &&
           model.arena.used <= bytes;
}

bool synthetic_run_fit(Device *device, SyntheticRun *r, Error *error) {
    const size_t available =
        device->is_gpu ? device->ops->free_memory(device) : (size_t)memory_available();
    /* KoLeo needs a neighbour for each sentence. */
    const int64_t least = takes_pairs(&r->benchmark) ? 2 : 1;
    for (Benchmark *b = &r->benchmark; b->batch >= least; b->batch /= 2)
        if (fits(device, b, available / 10 * 9)) return true;
    return FAIL(error, FAILURE, "%s: not timed, since it does not fit in %s", r->benchmark.title,
                label_bytes(available).text);
}
