/* Everything that `millrace run` finds out before it writes anything. */
#pragma once

#include "common/checkpoint/model.h"
#include "common/run/plan.h"
#include "common/store/corpus.h"

typedef struct {
    Config config; /* resolved, as the checks go */
    Plan plan;
    bool fresh;
    Buffer notes; /* lines for the user, shown only if the run goes ahead */

    bool has_earlier; /* the folder holds a run that goes on, with these settings */
    Config earlier;
    Progress progress; /* `step` is -1 without a checkpoint */

    Model base; /* the checkpoint, or else model.init; its `config` is NULL with neither */
    GptShape shape;

    const char *text_paths[2]; /* those of data.train and data.val that are text */
    Corpus texts;
    Tokenizer *own_tokenizer;
    const Tokenizer *tokenizer; /* that one, the base's, or NULL */
} Checks;

/* In this order. Each relies on those before it. */
bool check_history(Checks *checks, Error *error);
bool check_tokenizer(Checks *checks, Error *error);
bool check_model(Checks *checks, Error *error);
bool check_data(Checks *checks, Error *error);
bool check_resume(Checks *checks, Error *error);
bool check_memory(Checks *checks, Error *error);

/* Writes the token files for data that is text, unless they are there, and fingerprints them. */
bool prepare_texts(Checks *checks, Error *error);
