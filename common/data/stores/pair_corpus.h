/* Tokenizes sentence pairs into a temporary file, and then writes them as stores. Nothing that
 * users can see is written until all the input has been found good. Closing is safe on {0}. */
#pragma once

#include "common/data/readers/corpus.h"
#include "common/data/stores/pair_encoder.h"
#include "common/data/stores/pair_split.h"

/* Where MEXMA's losses cut a sentence, unless data.seq_len says otherwise. */
enum { DEFAULT_SENTENCE_LENGTH = 200 };

/* Starts as {0}, or as {.settings}. */
typedef struct {
    PairSettings settings;
    TokenSpool spool;
    Buffer record; /* the last one read back */
    PairSummary summary;
    CorpusCounts read;
    PairCounts counts;
    int64_t long_from; /* the sentences with more tokens are counted */
} PairCorpus;

/* Uses `threads` threads, or with 0 all cores. Ids must be below `vocab`, and `near` is where the
 * stores will go. */
bool pair_corpus_read(PairCorpus *corpus, const CorpusFiles *files, const Tokenizer *tokenizer,
                      int64_t vocab, int64_t long_from, int threads, const char *near,
                      Error *error);
void pair_corpus_close(PairCorpus *corpus);

/* Reads the pairs back in order, from index 0. The ids last until the next read. */
bool pair_corpus_next(PairCorpus *corpus, int64_t index, Bytes sides[SIDES], Error *error);

/* As pair_split_make. */
bool pair_corpus_split(PairCorpus *corpus, PairSplit *split, const char *near, Error *error);

/* The holdout is that of such a split, or {0}, and then `held_path` is not needed. A hard negative
 * that is a sentence of a held-out pair is left out. */
bool pair_corpus_write(PairCorpus *corpus, const Holdout *holdout, const char *path,
                       const char *held_path, Error *error);

/* Tells the user of rows that were left out, sentences that will be cut, and unknown tokens. */
void pair_corpus_print_notes(const PairCorpus *corpus, const char *name);
