/* XLM-R's tokenizer is stored in two forms, and some folders hold only one. SentencePiece reads its
 * own model file, and transformers reads tokenizer.json without further packages. */
#pragma once

#include "common/base/json.h"
#include "common/tokenizer/sentencepiece.h"

bool is_unigram_json(json_t *root);

/* Appends the model file for such a tokenizer.json. */
bool unigram_model_from_json(json_t *root, Buffer *model, Error *error);

/* NULL when out of memory. */
json_t *unigram_json_from_model(const Pieces *pieces, Bytes model);

/* Whether a model file is of the unigram algorithm, rather than SentencePiece's BPE. */
bool is_unigram_model(Bytes model);
