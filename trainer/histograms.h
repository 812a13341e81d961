/* For log.watch: the norm and histogram of the weights that a step began with, and of its gradient
 * before clipping. */
#pragma once

#include "common/metrics/metrics.h"
#include "common/models/model.h"

/* Before the step's passes, while the weights are whole. */
void histograms_take_weights(const Model *model);

/* Just before its update. It waits for the device. */
bool histograms_log(const Model *model, Metrics *metrics, int64_t step, Error *error);
