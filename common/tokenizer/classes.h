/* What transformers' tokenizer classes assume where tokenizer_config.json is silent, and which of
 * its keys each lets override tokenizer.json. */
#pragma once

#include "common/base/json.h"

/* The special tokens that a configuration can name. */
typedef enum {
    ROLE_BOS,
    ROLE_EOS,
    ROLE_UNK,
    ROLE_PAD,
    ROLE_CLS,
    ROLE_SEP,
    ROLE_MASK,
    TOKEN_ROLES
} TokenRole;

typedef struct {
    const char *names; /* the first is the one that we write; with spaces between and after */
    const char *tokens[TOKEN_ROLES];
    bool frames; /* it puts its cls and sep tokens around a text */
    /* Brings a tokenizer.json in line with the configuration; or NULL. Where the class is only
     * `inferred`, keys that are absent are instead filled in from the file. */
    bool (*apply)(json_t *root, json_t *config, bool inferred, Error *error);
} TokenizerClass;

/* By its tokenizer_class. One that we do not know takes tokenizer.json as it is. */
const TokenizerClass *tokenizer_class_named(const char *name);

/* The class under which transformers gives the ids that this file does. */
const TokenizerClass *tokenizer_class_of(const json_t *root);
