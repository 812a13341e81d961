/* The steps of a tokenizer.json. Only this folder uses it.
 *
 * Text is cut at the added tokens. What lies between is normalized, cut at the added tokens that
 * match normalized text, and split into words by the pre-tokenizers. The model gives each word its
 * ids. A step that is not implemented is refused by name, as BAD_INPUT. */
#pragma once

#include "common/tokenizer/models/token_model.h"
#include "common/tokenizer/sentencepiece.h"
#include "common/tokenizer/steps/added_tokens.h"
#include "common/tokenizer/steps/decoder.h"
#include "common/tokenizer/steps/normalizer.h"
#include "common/tokenizer/steps/pre_tokenizer.h"
#include "common/tokenizer/tokenizer.h"

typedef struct Pipeline {
    AddedTokens added;
    Normalizers normalizers;
    PreTokenizers pre_tokenizers;
    TokenModel model;
    Decoders decoders;
    SentencePieceModel *sentencepiece; /* replaces the model in version_1.c; else NULL */
} Pipeline;

/* One with no steps and no special tokens. */
Tokenizer *tokenizer_create(Error *error);

/* From a tokenizer.json that has been through settings_apply. Leaves the special tokens alone. */
bool pipeline_read(Tokenizer *tokenizer, json_t *root, Error *error);
void pipeline_destroy(Pipeline *pipeline);

/* Encodes as tokenizer_encode does, but hands the words to `visit` in place of the model. */
bool pipeline_run(const Pipeline *pipeline, Passage *passage, WordVisit *visit, const void *context,
                  Buffer *ids, Error *error);

/* A model for version_1.c, whose context is the library's. */
WordVisit encode_with_sentencepiece;

/* Sets the tokenizer's two hashes, once all else is read. */
bool pipeline_take_fingerprint(Tokenizer *tokenizer, const json_t *root, Error *error);
