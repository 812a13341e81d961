/* Which update rule each parameter gets. */
#pragma once

#include "common/config/config.h"
#include "common/models/model.h"

/* The rates of a step in which AdamW's is `lr`. */
LearningRates optimizer_rates(const Config *config, double lr);

/* Queues the update of every parameter, once the step is decided, at the rates in the state. */
void optimizer_update(const Instance *model, const Config *config);
