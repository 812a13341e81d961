/* The files that came before tokenizer.json, each converted to an equivalent one. The caller
 * releases the result. */
#pragma once

#include "common/base/json.h"

/* vocab.json and merges.txt, with the steps of the tokenizer_class, or else GPT-2's. */
json_t *bpe_files_json(Bytes vocabulary, Bytes merges, const char *class_name, Error *error);

/* BERT's vocab.txt. */
json_t *wordpiece_file_json(Bytes words, Error *error);

/* A SentencePiece unigram model, with its ids moved to where XLM-R has them. */
json_t *sentencepiece_file_json(Bytes file, Error *error);

/* nanoGPT's meta.pkl. */
json_t *pickled_characters_json(Bytes pickle, Error *error);

/* These two take their arguments, and are NULL without memory. */
json_t *characters_json(json_t *vocabulary);
json_t *byte_level_bpe_json(json_t *vocabulary, json_t *merges);
