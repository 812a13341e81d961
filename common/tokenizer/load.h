/* Creating tokenizers: from files, or from the text that they will encode. The caller destroys the
 * result. A faulty file is BAD_INPUT. */
#pragma once

#include "common/data/readers/pair_reader.h"
#include "common/tokenizer/tokenizer.h"

/* From a model's files, in the order of tokenizer_file_names. Succeeds with NULL if there is no
 * tokenizer, or one of a kind that we do not read; `error` then says so. */
bool tokenizer_parse(Tokenizer **tokenizer, const Mapping files[TOKENIZER_FILES],
                     const char *folder, Error *error);

/* From a folder, or one of a tokenizer's files. Here another kind is an error. */
Tokenizer *tokenizer_load(const char *path, Error *error);

/* The one that `prepare` or nanoGPT left in a folder, or NULL. */
bool tokenizer_saved_in(Tokenizer **tokenizer, const char *folder, Error *error);

/* Whether one of the files can belong to a tokenizer of this kind. */
bool tokenizer_may_have(const Tokenizer *tokenizer, int file);

/* The one that was left beside a list of token files. All must agree. */
bool tokenizer_beside(Tokenizer **tokenizer, const char *list, Error *error);

bool tokenizer_is_of_characters(const Tokenizer *tokenizer);

enum { CODE_POINTS = 0x110000 };

/* One id for each code point that is marked, in their order. */
Tokenizer *tokenizer_of_characters(const bool present[CODE_POINTS], Error *error);

/* Whether a name is "unigram:N". If so, `pieces` is N, or 0 if N is not a valid size. */
bool names_unigram(const char *name, int64_t *pieces);

/* Trains a SentencePiece model on a fixed sample of both sides. A small text may yield fewer
 * pieces. */
Tokenizer *tokenizer_train_unigram(const PairFiles *files, int64_t pieces, Error *error);
