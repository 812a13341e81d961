/* Running text on its way to becoming token files. */
#pragma once

#include "common/data/readers/documents.h"
#include "common/data/stores/token_spool.h"
#include "common/tokenizer/load.h"

/* Marks the characters that the text uses. */
bool corpus_characters(const Documents *documents, bool present[CODE_POINTS], Error *error);

typedef struct {
    IdSpool spool;
    int64_t count, documents, vocabulary;
    uint64_t tokenizer;
    const char *carriage_returns; /* a file that has them, or NULL */
} Corpus;

/* Tokenizes on all cores, or `threads` of them, with the tokenizer's end-of-text id between
 * documents. `near` is where the files will go. Closing is safe after a failure, and on {0}. */
bool corpus_read(Corpus *corpus, const Documents *documents, const Tokenizer *tokenizer,
                 int threads, const char *near, Error *error);
void corpus_close(Corpus *corpus);

static inline bool fits_bin(int64_t vocabulary) {
    return vocabulary <= UINT16_MAX + 1;
}

/* Writes the first `split` tokens to `head`, and the rest to `tail` unless that is NULL. Their
 * names end in .bin, .npy or .lmdb. */
bool corpus_write(Corpus *corpus, int64_t split, const char *head, const char *tail, Error *error);

/* Tells the user of anything in the text that is kept, but may not be meant. */
void corpus_remark(const Corpus *corpus);
