/* A tokenizer's model, which holds the vocabulary and gives a word its ids. token_model.c has the
 * table of kinds. */
#pragma once

#include "common/base/rows.h"
#include "common/tokenizer/steps/step.h"

typedef struct TokenModel TokenModel;

typedef struct {
    const char *type;
    size_t state_size;
    /* Whether a tokenizer.json has a model of this kind. Older ones do not name its type. */
    bool (*accepts)(const json_t *root);
    /* From the "model" of that file, once the tokens are known. */
    bool (*read)(TokenModel *model, const json_t *json, Error *error);
    void (*release)(void *state);
    WordVisit *encode; /* its context is the model */
} TokenModelKind;

extern const TokenModelKind characters_model, bpe_model, unigram_model, wordpiece_model;

/* Starts as {0}. */
struct TokenModel {
    const TokenModelKind *kind;
    bool of_bytes;    /* its words and tokens are bytes, rather than characters that spell them */
    Rows tokens;      /* the text of every id, also of those that were added */
    size_t own_count; /* the ids below those that were added */
    int32_t unknown;  /* or -1 */
    uint64_t hash;    /* of its vocabulary, for the tokenizer's fingerprint */
    bool neighbours[256][256]; /* whether a token has the second byte right after the first */
    void *state;
};

/* NULL, with the error set, for one that is not supported. */
const TokenModelKind *token_model_kind(const json_t *root, Error *error);

/* Once `kind` and `of_bytes` are set. */
bool token_model_read(TokenModel *model, const json_t *root, Error *error);
void token_model_free(TokenModel *model);

static inline json_t *model_field(const json_t *root, const char *name) {
    return json_object_get(json_object_get(root, "model"), name);
}

/* Parses a tokenizer.json. Jansson allows no NUL in a key, and some vocabularies have one as a
 * token, so a noncharacter stands in for it there. */
json_t *tokenizer_json_parse(Bytes text, const char *name, Error *error);

/* Appends what a name in the vocabulary stands for. False if it spells no bytes, for a model of
 * them. */
bool token_model_append_text(const TokenModel *model, const char *name, Buffer *out);

/* A token's id in a vocabulary that is a JSON object, or -1. */
int32_t vocabulary_id(const json_t *vocabulary, const char *token);

/* The tokens <0x00> to <0xFF>, which spell a character that has none of its own. */
typedef struct {
    int32_t ids[256]; /* or -1 */
} ByteFallback;

/* Finds none unless the model's "byte_fallback" is set. */
ByteFallback byte_fallback_of(const TokenModel *model, const json_t *json);

/* Appends the id of each byte, if all have one. */
bool byte_fallback_encode(const ByteFallback *fallback, Bytes text, Buffer *ids);

/* Unigram's hash, which chains from a seed that needs the whole pipeline. */
uint64_t unigram_hash(const TokenModel *model, uint64_t seed);
