/* What a tokenizer's other files say, read as transformers reads them: tokenizer_config.json, and
 * unless that lists the added tokens, special_tokens_map.json and added_tokens.json. */
#pragma once

#include "common/tokenizer/classes.h"
#include "common/tokenizer/tokenizer.h"

/* Starts as {0}, and is freed after a failure too. */
typedef struct {
    json_t *config;   /* those files in one; once applied, it needs no other to give the same ids */
    json_t *original; /* tokenizer_config.json, or NULL */
    json_t *added;    /* added_tokens.json, or NULL */
    int32_t ids[TOKEN_ROLES]; /* once applied; or -1 */
    bool splits_specials;
} TokenizerSettings;

bool settings_read(TokenizerSettings *settings, const Mapping files[TOKENIZER_FILES], Error *error);
void settings_free(TokenizerSettings *settings);

/* Rewrites a tokenizer.json so that it says all of it. One that was `converted` from older files
 * also takes add_bos_token and add_eos_token. */
bool settings_apply(TokenizerSettings *settings, json_t *root, bool converted, Error *error);

/* Appends a tokenizer_config.json, with a model_max_length of at most `context` unless that is 0.
 */
bool settings_limit_length(Bytes config, int64_t context, Buffer *out, Error *error);

/* Parses such a file. Its model_max_length may be a whole number of 31 digits, for no limit. */
json_t *settings_parse(Bytes text, const char *name, Error *error);
