/* The options of `prepare` that add to a pair: prompts, a hard negative or a teacher's ids. */
#pragma once

#include "common/checkpoint/model_files.h"
#include "common/data/readers/corpus.h"
#include "common/data/stores/pair_encoder.h"

/* Starts as {0}. An option that is not given is NULL. */
typedef struct {
    const char *prompts[SIDES], *negative_column, *teacher, *teacher_side;
    Path model; /* the folder of --tokenizer; empty where that is trained */
    ModelFiles teacher_files;
    PairSettings settings;
} PairOptions;

void pair_options_close(PairOptions *options);

bool pair_options_given(const PairOptions *options);

/* Fills in `settings`. The sides' columns are set in `reading`, which gets that of the negatives.
 */
bool pair_options_resolve(PairOptions *options, ReadOptions *reading, Error *error);

/* Whether --tokenizer is a model of sentence-transformers, and the first input begins with pairs
 * under the usual names. */
bool pairs_are_meant(const PairOptions *options, Inputs *inputs, ReadOptions reading, bool *meant,
                     Error *error);
