/* From settings to a device, and to what a model on it is for. */
#pragma once

#include "common/config/config.h"
#include "common/models/instance.h"
#include "common/run/tasks.h"
#include "kernels/device.h"

/* Fails where the device lacks the precision, unless `any_precision`. `threads` may be AUTO. */
typedef struct {
    const char *device, *precision;
    int64_t threads;
    bool any_precision, unchecked;
    int sharers; /* the processes among which AUTO divides the cores; 0 is one */
} Compute;

/* Close it with device_close. Its `warning` is the caller's to show. */
Device *compute_open(Compute compute, Error *error);

/* The N of cuda:N, and otherwise 0. */
int gpu_number(const char *device);

Compute trainer_compute(const Config *config);
Compute evaluator_compute(const Config *config);
Purpose trainer_purpose(const Config *config, PairLoad pairs);
Purpose evaluator_purpose(const Config *config, PairLoad pairs);

static inline LossWeights loss_weights(const Config *config) {
    return (LossWeights){config->loss.mlm, config->loss.cls, config->loss.koleo};
}
