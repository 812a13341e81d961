/* Converts XLM-R's tokenizer between its two forms, since some folders hold only one. SentencePiece
 * reads its own model file, and transformers reads tokenizer.json without further packages. */
#pragma once

#include "common/base/json.h"
#include "common/tokenizer/sentencepiece.h"

bool is_unigram_json(json_t *root);

/* Appends the model file for such a tokenizer.json. */
bool unigram_model_from_json(json_t *root, Buffer *model, Error *error);

/* NULL when out of memory. */
json_t *unigram_json_from_model(const SentencePieceModel *pieces, Bytes model);

/* False for a model file of another algorithm, such as BPE. A damaged one is left to the
 * library. */
bool is_unigram_model(Bytes model);
