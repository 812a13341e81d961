/* Optimizer steps: micro-batches that add up a gradient, then the update. Nothing here waits for
 * the device except stepper_result, so the host can run a step ahead of it. */
#pragma once

#include "common/config/config.h"
#include "common/models/model.h"
#include "common/nn/captured_graph.h"

/* The steps whose results may be outstanding. */
enum { STEPS_IN_FLIGHT = 2 };

/* What goes to the device for one step, and what comes back. */
typedef struct {
    LearningRates lr;
    StepState result;
} StepBuffer;

typedef struct {
    Instance *model;
    const Config *config;
    StepBuffer *buffers; /* pinned, one for each step in flight */
    Fence *arrived[STEPS_IN_FLIGHT];
    /* A graph holds addresses and flags: so one for each staging buffer, writing and accumulating.
     */
    Replay passes[2][2];
    Replay update;
} Stepper;

/* For a model whose weights are in place. Of `start`, it takes the totals, Adam's count and, in
 * fp16, the loss scale unless that is 0. Closing is safe after a failure, and on {0}. */
bool stepper_open(Stepper *stepper, Instance *model, const Config *config, StepState start,
                  Error *error);
void stepper_close(Stepper *stepper);

/* Adds one micro-batch of train.batch samples, which begins with this draw. For pairs, `step`
 * counts all the step's. */
void stepper_accumulate(Stepper *stepper, const Samples *samples, int64_t first_draw,
                        const PairCounts *step);

/* Clips and updates, or skips a step that is not finite. The result of the step STEPS_IN_FLIGHT
 * before must have been read. */
void stepper_update(Stepper *stepper, int64_t step, double lr);

/* Waits for what one of the last STEPS_IN_FLIGHT updates decided. */
bool stepper_result(Stepper *stepper, int64_t step, StepState *result, Error *error);
