/* Continuing a prompt, a token at a time, from a key-value cache. */
#pragma once

#include "common/checkpoint/model_files.h"

#include <stdio.h>

typedef struct {
    Bytes prompt;
    bool lenient; /* leave out what the tokenizer has no id for, rather than fail */
    int64_t tokens;
    double temperature; /* 0 is greedy */
    int64_t top_k;      /* 0 is all */
    uint64_t seed;
    FILE *stream;           /* gets the text as it comes; may be NULL */
    const Model *ends_from; /* the model at whose end tokens it stops; NULL goes on past them */
} Generation;

/* Appends the prompt and its continuation, without the end token. Past the model's context it sees
 * the newest tokens that fit. Needs the instance's generating pass. */
bool generate(Instance *model, const Tokenizer *tokenizer, const Generation *settings, Buffer *text,
              Error *error);
