#include "common/tokenizer/training/recipe.h"

#include "common/base/number.h"

#include <string.h>

TokenizerRecipe tokenizer_recipe(const char *name) {
    if (strcmp(name, "char") == 0) return TRAINS_CHARACTERS;
    if (strncasecmp(name, "bpe:", strlen("bpe:")) == 0) return TRAINS_BPE;
    return strncasecmp(name, "unigram:", strlen("unigram:")) == 0 ? TRAINS_UNIGRAM : TRAINS_NOTHING;
}

bool recipe_size(const char *name, int64_t least, int64_t *size, Error *error) {
    enum { MOST_TOKENS = 1 << 22 };
    const char *number = strchr(name, ':') + 1;
    return (text_to_integer(number, size) && *size >= least && *size <= MOST_TOKENS) ||
           FAIL(error, BAD_INPUT, "in %.*sN, N must be a number of tokens from %s to %s",
                (int)(number - name), name, label_count(least).text, label_count(MOST_TOKENS).text);
}
