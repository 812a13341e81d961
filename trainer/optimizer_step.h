/* The second half of a training step: once the objective has left a gradient, this clips it and
 * has the optimizer update the weights.
 *
 * Nothing here waits for the device except stepper_result, so the host can run a step ahead of it.
 * A Stepper borrows the model and the config. Closing is safe after a failure, and on {0}. */
#pragma once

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
    Model *model;
    const Config *config;
    StepBuffer *buffers; /* pinned, one for each step in flight */
    Fence *arrived[STEPS_IN_FLIGHT];
    CapturedGraph updates[2]; /* of everything, and of the head alone */
} Stepper;

/* For a model whose weights are in place. Of `start`, it takes the totals, Adam's count and, in
 * fp16, the loss scale unless that is 0. */
bool stepper_open(Stepper *stepper, Model *model, const Config *config, StepState start,
                  Error *error);
void stepper_close(Stepper *stepper);

/* Clips and updates, or skips a step that is not finite. The result of the step STEPS_IN_FLIGHT
 * before must have been read. */
void stepper_update(Stepper *stepper, int64_t step, double lr);

/* Waits for what one of the last STEPS_IN_FLIGHT updates decided. Fails if the device has. */
bool stepper_result(Stepper *stepper, int64_t step, StepState *result, Error *error);
