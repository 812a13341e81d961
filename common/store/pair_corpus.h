/* Files of sentence pairs on their way to becoming stores. */
#pragma once

#include "common/input/pair_reader.h"
#include "common/store/holdout.h"
#include "common/store/pairs.h"
#include "common/store/spool.h"

/* Where MEXMA's losses cut a sentence, unless data.seq_len says otherwise. */
enum { USUAL_SENTENCE = 200 };

typedef struct {
    IdSpool spool;
    PairSummary summary;
    int64_t empty;             /* rows left out */
    int64_t long_from, longer; /* the sentences with more tokens than the first are counted */
} PairCorpus;

/* Tokenizes on all cores, or `threads` of them. `near` is where the stores will go. Closing is safe
 * after a failure, and on {0}. */
bool pair_corpus_read(PairCorpus *corpus, const PairFiles *files, const Tokenizer *tokenizer,
                      int64_t long_from, int threads, const char *near, Error *error);
void pair_corpus_close(PairCorpus *corpus);

/* `held_path` is needed only if the holdout holds any. */
bool pair_corpus_write(PairCorpus *corpus, const Holdout *holdout, const char *path,
                       const char *held_path, Error *error);

/* Tells the user of the rows that were left out, and the sentences that will be cut. */
void pair_corpus_remark(const PairCorpus *corpus, const char *name);
