/* From settings to a device, and to what a model on it is for. */
#pragma once

#include "common/config/config.h"
#include "common/models/instance.h"

/* `threads` may be AUTO. Close it with device_close. */
Device *compute_open(const char *name, int64_t threads, Error *error);

Purpose trainer_purpose(const Config *config);
Purpose evaluator_purpose(const Config *config);
