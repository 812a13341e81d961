/* The frozen encoder that a run distils. Close its files with model_files_close, also after a
 * failure. */
#pragma once

#include "common/checkpoint/model_files.h"
#include "common/run/plan.h"

static inline const char *teacher_name(const Config *config) {
    return *config->train.teacher ? config->train.teacher : config->model.init;
}

/* From a folder or a hub id. The fingerprint covers its weights and its pooling. */
bool teacher_open(ModelFiles *teacher, const char *name, uint64_t *fingerprint, Error *error);

/* For a role: the one that the run was planned with, if it has any. */
bool teacher_open_planned(ModelFiles *teacher, const Plan *plan, Error *error);

/* Makes a model that is yet to be created one of this run's: its objective, its prompts, and the
 * teacher, which it then borrows. */
bool model_join_run(ModelFiles *model, const ModelFiles *teacher, const Config *config,
                    Error *error);

/* Once it has been created. */
bool teacher_read_weights(const ModelFiles *teacher, const Model *student, Error *error);
