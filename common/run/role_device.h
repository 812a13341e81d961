/* From settings to each role's device, and to what its model is for. The results borrow the
 * config's text. */
#pragma once

#include "common/config/config.h"
#include "common/models/model.h"
#include "common/nn/device.h"
#include "common/run/eval_tasks.h"

DeviceOptions trainer_device(const Config *config);
DeviceOptions evaluator_device(const Config *config);
Workload trainer_workload(const Config *config, BatchSize batch);
Workload evaluator_workload(const Config *config, BatchSize batch);
