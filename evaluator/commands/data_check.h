/* Whether the data that `millrace eval` takes from a model's run is still what that run had. */
#pragma once

#include "common/run/data_hashes.h"

/* `list` names the stores of data.train or data.val, and `fingerprint` is as a plan's origin has
 * it. For eval.flores, neither is used. Passes where nothing was recorded. */
bool data_check(const char *model_folder, const Config *config, DataKind kind, const char *list,
                uint64_t fingerprint, Error *error);
