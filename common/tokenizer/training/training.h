/* Making a tokenizer from the text that it will encode. The same text gives the same tokenizer, on
 * any number of threads. The caller destroys it. The files are read here, so a pipe among them must
 * be held. */
#pragma once

#include "common/data/readers/corpus.h"
#include "common/tokenizer/tokenizer.h"
#include "common/tokenizer/training/recipe.h"

/* One id for each character of some running texts, in code-point order. */
Tokenizer *tokenizer_train_characters(const CorpusFiles *const *texts, int count, Error *error);

/* A byte-level BPE with GPT-2's steps, whose last token is <|endoftext|>. Uses `threads` threads,
 * or with 0 all cores. A small text may yield fewer than N tokens. */
Tokenizer *tokenizer_train_bpe(const CorpusFiles *text, const char *name, int threads,
                               Error *error);

/* XLM-R's kind, on a fixed sample of both sides. A small text may yield fewer than N pieces. */
Tokenizer *tokenizer_train_unigram(const CorpusFiles *pairs, const char *name, Error *error);
