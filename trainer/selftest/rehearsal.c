#include "trainer/selftest/rehearsal.h"

#include "common/base/process.h"
#include "common/base/random.h"

#include <stdlib.h>

/* Low ids are common, as in text, and each often follows from the last, so the loss can fall. */
static void invent_tokens(int32_t *tokens, int64_t count, int64_t vocab, int64_t step) {
    for (int64_t i = 0; i < count; i++) {
        double u = random_unit(random_at((uint64_t)step, (uint64_t)i));
        tokens[i] = i % 2 ? tokens[i - 1] / 2 : (int32_t)(u * u * u * u * (double)vocab);
    }
}

static bool take_steps(Stepper *stepper, const Rehearsal *r, int32_t *tokens, Outcome *outcome,
                       Error *error) {
    double start = 0;
    for (int64_t step = 1; step <= r->steps + 1; step++) {
        if (step <= r->steps) {
            invent_tokens(tokens, r->batch * (r->shape.context + 1), r->shape.vocab, step);
            stepper_accumulate(stepper, &(Samples){r->batch, .tokens = tokens},
                               (step - 1) * r->batch, NULL);
            stepper_update(stepper, step, 1e-3);
        }
        if (step == 1) continue;
        StepState result;
        if (!stepper_result(stepper, step - 1, &result, error)) return false;
        if (step - 2 < (int64_t)LENGTH(outcome->losses)) outcome->losses[step - 2] = result.loss;
        /* A CPU has by now finished this step too, while a GPU has only the one before. */
        if (step - stepper->model->parameters->device->discrete == r->untimed) start = clock_now();
    }
    outcome->tokens_per_s =
        (double)((r->steps - r->untimed) * r->batch * r->shape.context) / (clock_now() - start);
    return true;
}

size_t rehearsal_bytes(Device *device, const Rehearsal *r) {
    Instance model;
    Error ignored;
    size_t bytes = instance_measure(&model, device, &(Shape){FAMILY_GPT, .gpt = r->shape},
                                    &(Purpose){r->batch, r->shape.context}, &ignored)
                       ? model.arena.used
                       : SIZE_MAX;
    instance_destroy(&model);
    return bytes;
}

bool rehearse(Device *device, const Rehearsal *r, Outcome *outcome, Error *error) {
    const Config config = {
        .run = {.seed = 1, .ranks = 1},
        .data.seq_len = r->shape.context,
        .train = {.batch = r->batch,
                  .accumulate = 1,
                  .betas = {0.9, 0.95},
                  .eps = 1e-8,
                  .weight_decay = 0.1,
                  .clip = 1},
    };
    Instance model = {0};
    Stepper stepper = {0};
    int32_t *tokens = calloc((size_t)(r->batch * (r->shape.context + 1)), sizeof *tokens);
    /* A scale that these small batches do not overflow, so that fp16 skips no step. */
    bool ok =
        (tokens || FAIL_MEMORY(error)) &&
        instance_create(&model, device, &(Shape){FAMILY_GPT, .gpt = r->shape},
                        &(Purpose){r->batch, r->shape.context}, error) &&
        layout_initialise(model.layout, PART_MODEL, 1, device, model.parameters->weights, error) &&
        stepper_open(&stepper, &model, &config, (StepState){.loss_scale = 1024}, error) &&
        take_steps(&stepper, r, tokens, outcome, error);
    outcome->bytes = model.arena.size;
    outcome->parameters = ok ? model.layout->parameters : 0;
    stepper_close(&stepper);
    instance_destroy(&model);
    free(tokens);
    return ok;
}
