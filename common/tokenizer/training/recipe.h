/* The names that ask for a new tokenizer: "char", "bpe:N" and "unigram:N". */
#pragma once

#include "common/base/error.h"

typedef enum { TRAINS_NOTHING, TRAINS_CHARACTERS, TRAINS_BPE, TRAINS_UNIGRAM } TokenizerRecipe;

TokenizerRecipe tokenizer_recipe(const char *name);

/* The N of such a name. Fails unless it is from `least` to 4,194,304. */
bool recipe_size(const char *name, int64_t least, int64_t *size, Error *error);
