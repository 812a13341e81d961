/* Files of sentence pairs on their way to becoming stores. */
#pragma once

#include "common/data/readers/pair_reader.h"
#include "common/data/stores/pair_split.h"
#include "common/data/stores/unknown_tokens.h"

/* Where MEXMA's losses cut a sentence, unless data.seq_len says otherwise. */
enum { USUAL_SENTENCE = 200 };

typedef struct {
    IdSpool spool;
    PairSummary summary;
    Coverage coverage;
    int64_t empty;             /* rows left out */
    int64_t long_from, longer; /* the sentences with more tokens than the first are counted */
} PairCorpus;

/* Tokenizes on all cores, or `threads` of them. `near` is where the stores will go. Closing is safe
 * after a failure, and on {0}. */
bool pair_corpus_read(PairCorpus *corpus, const PairFiles *files, const Tokenizer *tokenizer,
                      int64_t long_from, int threads, const char *near, Error *error);
void pair_corpus_close(PairCorpus *corpus);

/* As pair_split_make. */
bool pair_corpus_split(PairCorpus *corpus, PairSplit *split, const char *near, Error *error);

/* The holdout is that of such a split, or {0}, and then `held_path` is not needed. */
bool pair_corpus_write(PairCorpus *corpus, const Holdout *holdout, const char *path,
                       const char *held_path, Error *error);

/* Tells the user of rows that were left out, sentences that will be cut, and unknown tokens. */
void pair_corpus_remark(const PairCorpus *corpus, const char *name);
