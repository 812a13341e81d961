/* The names of files that come in numbered sets, such as model-00002-of-00004.safetensors. */
#pragma once

#include "common/base/number.h"

#define MODEL_STEM "model"
#define SHARD_INDEX_FILE MODEL_STEM ".safetensors.index.json"
#define OPTIMIZER_STEM "optimizer"
#define OPTIMIZER_FILE OPTIMIZER_STEM ".safetensors"

/* `index` counts from 0. */
Label shard_name(const char *stem, int index, int count);

/* The size of the set that a name belongs to, or 0 if shard_name does not give it. */
int shard_count(const char *stem, const char *name);

/* How many ranks wrote the set of optimizer files with this one, or 0 for any other name. */
int optimizer_file_ranks(const char *name);
