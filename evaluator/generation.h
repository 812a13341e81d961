/* Continuing a prompt, a token at a time, from a key-value cache. */
#pragma once

#include "common/checkpoint/model_files.h"

typedef struct {
    Bytes prompt;
    bool lenient; /* leave out what the tokenizer has no id for, rather than fail */
    int64_t tokens;
    double temperature; /* 0 is greedy */
    int64_t top_k;      /* 0 is all */
    uint64_t seed;

    const ModelFiles
        *ends_from; /* the model at whose end tokens it stops; NULL goes on past them */
    /* Gets the prompt, then each token's text, as valid UTF-8. To fail is to stop generating. */
    bool (*on_text)(void *listener, Bytes text, Error *error);
    void *listener;
} Generation;

/* The end token is left out. Past the model's context it sees the newest tokens that fit. The model
 * must have been created to generate. A prompt that cannot be encoded is BAD_INPUT. */
bool generate(Model *model, const Tokenizer *tokenizer, const Generation *settings, Error *error);
