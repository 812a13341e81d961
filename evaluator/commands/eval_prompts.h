/* The prompts of the pairs that `millrace eval` scores: the one of --prompt-name, or else those of
 * the model's run, or else its default. A store that has none gets the model's prompt as its
 * sentences are embedded. */
#pragma once

#include "common/checkpoint/model_files.h"
#include "common/data/formats/raw_data.h"

/* Before the data is opened. `raw` and `teacher` may be {0}. Unless they are `named`, raw pairs are
 * to become the very store that the run made. */
bool eval_prompts_choose(RawData *raw, const ModelFiles *model, const ModelFiles *teacher,
                         Config *config, bool named, Error *error);

/* After that: fails if the store's prompts are not those that were asked for. */
bool eval_prompts_check(const PairSummary *store, const ModelFiles *model, const Config *config,
                        Error *error);
