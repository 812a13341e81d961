/* Fills in a PairSettings, which starts as {0}, from a run's keys and its models. Failures are
 * BAD_INPUT. */
#pragma once

#include "common/checkpoint/model_files.h"
#include "common/config/config.h"
#include "common/data/stores/pair_encoder.h"

/* "src" or "trg". */
static inline int side_named(const char *name) {
    return strcmp(name, "src") != 0;
}

/* Whether data.src_prompt or data.trg_prompt is set. */
static inline bool names_prompts(const Config *config) {
    return !option_is_auto(config->data.src_prompt) || !option_is_auto(config->data.trg_prompt);
}

/* A run that began before prompts were trained on goes on without them. */
static inline bool takes_prompts(const Config *config) {
    return strcmp(config->loss.input, "first_token") != 0;
}

/* The name is as for pooling_prompt. */
bool pair_settings_add_prompt(PairSettings *settings, int side, const ModelFiles *model,
                              const char *name, Error *error);

/* Those that the keys name, if the run takes any. With no model, its `json` is NULL. */
bool pair_settings_add_prompts(PairSettings *settings, const ModelFiles *model,
                               const Config *config, Error *error);

/* `sides` are the columns of the sources and the targets. */
bool pair_settings_add_negatives(PairSettings *settings, const char *column,
                                 const char *const sides[SIDES], Error *error);

/* It borrows the teacher's tokenizer. */
bool pair_settings_add_teacher(PairSettings *settings, const ModelFiles *teacher, int side,
                               Error *error);

/* For ReadOptions; or NULL. */
static inline const char *negative_field(const PairSettings *settings) {
    const PairColumns *columns = &settings->columns;
    return columns->extra == EXTRA_NEGATIVE ? columns->negative_column.text : NULL;
}

/* For {0} it is `seed`. Stored runs depend on it. */
uint64_t pair_settings_hash(const PairSettings *settings, uint64_t seed);

/* Fails unless a store has the prompts that are wanted, and says how to prepare one that has. */
bool pair_prompts_check(const PairColumns *stored, const PairColumns *wanted, const char *store,
                        Error *error);
