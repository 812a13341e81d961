/* The character tokenizer: one id per code point. It is stored as a Hugging Face tokenizer.json,
 * a BPE model with no merges, so that transformers opens it too. */
#pragma once

#include "common/base/buffer.h"

#include <stdint.h>

typedef struct Tokenizer Tokenizer;

#define TOKENIZER_FILE "tokenizer.json"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"

/* Ids for every character of these texts, in code-point order. Invalid bytes are passed over. */
Tokenizer *tokenizer_build(const Bytes *texts, size_t count, Error *error);

/* Reads a tokenizer.json. A valid file of another kind, such as GPT-2's own, succeeds with NULL. */
bool tokenizer_parse(Tokenizer **tokenizer, Bytes json, const char *name, Error *error);

/* The same from a file, or a folder that holds it. Here another kind is an error. */
Tokenizer *tokenizer_load(const char *path, Error *error);

void tokenizer_destroy(Tokenizer *tokenizer);

/* Writes both files into the folder. */
bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error);

int64_t tokenizer_size(const Tokenizer *tokenizer);

/* Equal for tokenizers that give the same ids; 0 for NULL. */
uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer);

/* Takes tokens off the front of `text` until it is empty, `ids` is full, or the next character
 * has no id. Returns how many. */
size_t tokenizer_encode(const Tokenizer *tokenizer, Bytes *text, int32_t *ids, size_t capacity);

/* Says which character tokenizer_encode stopped at. Returns false. */
bool tokenizer_reject(Bytes rest, Error *error);

/* An id that the tokenizer lacks, as in a padded vocabulary, becomes U+FFFD. */
void tokenizer_decode(const Tokenizer *tokenizer, int32_t id, Buffer *out);
