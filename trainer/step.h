/* One optimizer step: micro-batches that add up a gradient, then the update. */
#pragma once

#include "common/config/config.h"
#include "common/models/instance.h"

/* Adds one micro-batch, [batch, seq_len + 1] tokens that begin with this draw. */
bool step_accumulate(Instance *model, const Config *config, const int32_t *tokens,
                     int64_t first_draw, Error *error);

/* Clips and updates, or skips a step that is not finite. `result` says which. */
bool step_update(Instance *model, const Config *config, double lr, StepState *result, Error *error);
