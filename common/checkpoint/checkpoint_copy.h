/* The host memory from which a rank writes its files of a checkpoint in the background. */
#pragma once

#include "common/checkpoint/weight_files.h"
#include "common/models/model.h"

/* For a model that was measured to train, as that of its rank. */
static inline size_t checkpoint_copy_bytes(const Model *model, const Config *config) {
    const Sharding *s = &model->sharding;
    const int64_t weights =
        weight_files_floats(&model->layout, config->checkpoint.max_shard_size, s->rank, s->ranks);
    return (size_t)(weights + MOMENTS * shares_length(s->owned)) * sizeof(float);
}
