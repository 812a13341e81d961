/* From settings to a device, and to what a model on it is for. */
#pragma once

#include "common/config/config.h"
#include "common/models/model.h"
#include "common/nn/device.h"
#include "common/run/eval_tasks.h"

Compute trainer_compute(const Config *config);
Compute evaluator_compute(const Config *config);
Purpose trainer_purpose(const Config *config, PairLoad pairs);
Purpose evaluator_purpose(const Config *config, PairLoad pairs);

static inline LossWeights loss_weights(const Config *config) {
    return (LossWeights){config->loss.mlm, config->loss.cls, config->loss.koleo};
}
