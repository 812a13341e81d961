/* What a point of a grid is called. `settings` has a setting_json for each swept key. */
#pragma once

#include "common/run/sweep_record.h"

/* Its folder, such as run.seed=1,train.lr=0.001. The keys are in alphabetical order. A value that
 * is long or has other than plain characters is cut down, and a hash of it added. Stored sweeps
 * depend on every name. */
Label run_name(const json_t *settings);

/* For messages: "train.lr=0.001 run.seed=1". */
void run_describe(json_t *settings, Buffer *out);
