#include "trainer/selftest/synthetic_run.h"

#include "common/base/number.h"
#include "common/base/process.h"
#include "trainer/optimizer_step.h"
#include "trainer/selftest/synthetic_data.h"

#include <stdlib.h>

/* A prime, so that the rows of a matrix which repeats with it still differ. */
enum { PERIOD = 131071 };

/* Drawing all of a large model's weights takes longer than timing it, so a tensor repeats itself.
 */
static bool initialise_tensor(const Instance *model, const Tensor *tensor, float *drawn,
                              Error *error) {
    Device *device = model->parameters->device;
    float *weights = model->parameters->weights;
    Tensor start = *tensor;
    if (start.count > PERIOD) start.count = PERIOD;
    if (!layout_initialise(&(Layout){&start, 1}, start.part, 1, device, weights, error))
        return false;
    if (tensor->count <= PERIOD) return true;

    weights += tensor->offset;
    device->ops->download(device, QUEUE_COMPUTE, drawn, weights, PERIOD * sizeof *drawn);
    if (!device_finish(device, error)) return false;
    for (int64_t first = PERIOD; first < tensor->count; first += PERIOD) {
        const int64_t count = tensor->count - first < PERIOD ? tensor->count - first : PERIOD;
        device->ops->upload(device, QUEUE_COMPUTE, weights + first, drawn,
                            (size_t)count * sizeof *drawn);
    }
    return device_finish(device, error);
}

static bool initialise(const Instance *model, Error *error) {
    float *drawn = malloc(PERIOD * sizeof *drawn);
    bool ok = drawn || FAIL_MEMORY(error);
    for (int i = 0; ok && i < model->layout->count; i++)
        ok = initialise_tensor(model, &model->layout->tensors[i], drawn, error);
    free(drawn);
    return ok;
}

static void queue_step(Stepper *stepper, Inventor *inventor, int64_t step) {
    const Workload *w = inventor->workload;
    const Samples samples = invent_batch(inventor, step);
    PairCounts counts = {0};
    if (w->shape.family == FAMILY_MEXMA) count_pairs(&samples, &counts);
    stepper_accumulate(stepper, &samples, (step - 1) * w->batch, &counts);
    stepper_update(stepper, step, w->lr);
}

static bool await_step(Stepper *stepper, int64_t step, Outcome *outcome, Error *error) {
    StepState result;
    if (!stepper_result(stepper, step, &result, error)) return false;
    if (step <= (int64_t)LENGTH(outcome->losses)) outcome->losses[step - 1] = result.loss;
    outcome->last_loss = result.loss;
    return true;
}

static bool take_steps(Stepper *stepper, Inventor *inventor, const Rehearsal *r, Outcome *outcome,
                       Error *error) {
    /* As in a run, the host stays a step ahead of a GPU. */
    const int64_t lead = stepper->model->parameters->device->discrete;
    double start = 0;
    int64_t step = 0;
    while (step < r->steps || clock_now() - start < r->seconds) {
        queue_step(stepper, inventor, ++step);
        if (step > r->untimed) outcome->tokens += invented_tokens(&r->workload, step);
        if (step > lead && !await_step(stepper, step - lead, outcome, error)) return false;
        if (step - lead == r->untimed) start = clock_now();
    }
    if (lead > 0 && !await_step(stepper, step, outcome, error)) return false;
    outcome->seconds = clock_now() - start;
    outcome->timed = step - r->untimed;
    return true;
}

bool rehearse(Device *device, const Rehearsal *r, Outcome *outcome, Error *error) {
    const Workload *w = &r->workload;
    const Purpose purpose = invented_purpose(w);
    const Config config = {
        .run = {.seed = 1, .ranks = 1},
        .data.seq_len = w->seq_len,
        .loss = {.mlm = 1, .cls = 1, .koleo = 0.01},
        .train = {.batch = w->batch,
                  .accumulate = 1,
                  .betas = {0.9, 0.95},
                  .eps = 1e-8,
                  .weight_decay = 0.1,
                  .clip = 1},
    };
    Instance model = {0};
    Stepper stepper = {0};
    Inventor inventor = {0};
    *outcome = (Outcome){0};
    /* A scale that these small batches do not overflow, so that fp16 skips no step. */
    const bool ok =
        inventor_open(&inventor, w, error) &&
        instance_create(&model, device, &w->shape, &purpose, error) && initialise(&model, error) &&
        stepper_open(&stepper, &model, &config, (StepState){.loss_scale = 1024}, error) &&
        take_steps(&stepper, &inventor, r, outcome, error);
    outcome->bytes = model.arena.size;
    outcome->parameters = ok ? model.layout->parameters : 0;
    stepper_close(&stepper);
    instance_destroy(&model);
    inventor_close(&inventor);
    return ok;
}

static bool fits(Device *device, const Workload *w, size_t bytes) {
    const Purpose purpose = invented_purpose(w);
    Instance model;
    Error ignored;
    const bool enough = instance_measure(&model, device, &w->shape, &purpose, &ignored) &&
                        model.arena.used <= bytes;
    instance_destroy(&model);
    return enough;
}

bool rehearsal_fit(Device *device, Rehearsal *r, Error *error) {
    const size_t available =
        device->discrete ? device->ops->free_memory(device) : (size_t)memory_available();
    /* KoLeo needs a neighbour for each sentence. */
    const int64_t least = r->workload.shape.family == FAMILY_MEXMA ? 2 : 1;
    for (Workload *w = &r->workload; w->batch >= least; w->batch /= 2)
        if (fits(device, w, available / 10 * 9)) return true;
    return FAIL(error, FAILURE, "%s: not timed, since it does not fit in %s", r->workload.title,
                label_bytes(available).text);
}
