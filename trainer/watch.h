/* log.watch: the norm and histogram of each tensor and its gradient, computed on the device. */
#pragma once

#include "common/metrics/metrics.h"
#include "common/models/model.h"

/* Logs the weights that a step began with, and its whole gradient before clipping. So call it just
 * before the update. It waits for the device. */
bool watch_tensors(const Instance *model, Metrics *metrics, int64_t step, Error *error);
