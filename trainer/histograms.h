#pragma once

#include "common/metrics/metrics.h"
#include "common/models/model.h"

/* For log.watch: the norm and histogram of the weights that a step began with, and of its gradient
 * before clipping. So call it just before the update. It waits for the device. */
bool log_histograms(const Model *model, Metrics *metrics, int64_t step, Error *error);
