/* The interface that each kind of tokenizer implements, and helpers for tokenizer.json. Only this
 * folder uses it; load.c has the table of kinds. */
#pragma once

#include "common/base/json.h"
#include "common/tokenizer/tokenizer.h"

typedef struct TokenizerKind {
    size_t state_size;
    /* For a tokenizer_config.json where there is none. Without it, transformers would choose a
     * class by the model. */
    const char *config;

    /* Whether a tokenizer.json is of this kind, and then reading it. */
    bool (*accepts)(json_t *root);
    bool (*read)(Tokenizer *tokenizer, json_t *root, Error *error);
    void (*release)(Tokenizer *tokenizer);

    bool (*encode)(const Tokenizer *tokenizer, Bytes *text, Buffer *ids, Error *error);
    /* For running text only. */
    void (*decode)(const Tokenizer *tokenizer, int32_t id, Buffer *out);
} TokenizerKind;

extern const TokenizerKind characters_kind, bpe_kind, unigram_kind, wordpiece_kind;

/* An empty tokenizer of this kind. */
Tokenizer *tokenizer_create(const TokenizerKind *kind, Error *error);

/* Keeps `root` as the tokenizer.json, and releases it. */
bool tokenizer_keep_json(Tokenizer *tokenizer, json_t *root, Error *error);

/* Whether a part of a tokenizer.json, such as its "model", has this type. */
static inline bool part_is(const json_t *root, const char *part, const char *type) {
    return strcmp(json_get_text(json_object_get(root, part), "type"), type) == 0;
}

static inline json_t *model_field(const json_t *root, const char *name) {
    return json_object_get(json_object_get(root, "model"), name);
}

/* Whether a value is present, and neither null, false nor empty. */
static inline bool is_set(const json_t *value) {
    return value && !json_is_null(value) && !json_is_false(value) &&
           !(json_is_array(value) && json_array_size(value) == 0) &&
           !(json_is_string(value) && json_string_length(value) == 0);
}

/* Parts of a tokenizer.json. */
json_t *added_token_json(const char *content, int64_t id);
json_t *framing_json(const char *type, const char *start, int64_t start_id, const char *end,
                     int64_t end_id);

/* For a file with a token or a merge on each line: they become JSON, and have its limits. */
bool check_token_lines(Bytes text, const char *name, Error *error);

/* Older files, converted to an equivalent tokenizer.json. */
json_t *characters_json(json_t *vocabulary); /* takes the vocabulary */
json_t *bpe_json(Bytes vocabulary, Bytes merges, Error *error);
json_t *wordpiece_json(Bytes words, Bytes config, Error *error);
json_t *pickled_characters_json(Bytes pickle, Error *error);

/* From the SentencePiece model among its files. */
bool unigram_open(Tokenizer *tokenizer, Error *error);
