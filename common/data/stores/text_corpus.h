/* Tokenizes running text into a temporary file, and then writes it as token files. Nothing that
 * users can see is written until all the input has been found good. Closing is safe on {0}. */
#pragma once

#include "common/data/readers/documents.h"
#include "common/data/stores/token_spool.h"
#include "common/tokenizer/load.h"

/* Marks the characters that the text uses. */
bool text_corpus_characters(const Documents *documents, bool present[CODE_POINTS], Error *error);

typedef struct {
    TokenSpool spool;
    int64_t count, documents, vocabulary;
    uint64_t tokenizer;
    const char *carriage_returns; /* a file that has them, or NULL */
} TextCorpus;

/* Uses `threads` threads, or with 0 all cores, and puts the end-of-text id between documents.
 * `near` is where the files will go. The inputs are borrowed until the corpus is closed. */
bool text_corpus_read(TextCorpus *corpus, const Documents *documents, const Tokenizer *tokenizer,
                      int threads, const char *near, Error *error);
void text_corpus_close(TextCorpus *corpus);

static inline bool fits_bin(int64_t vocabulary) {
    return vocabulary <= UINT16_MAX + 1;
}

/* Writes the first `split` tokens to `head`, and the rest to `tail` unless that is NULL. Their
 * names end in .bin, .npy or .lmdb. */
bool text_corpus_write(TextCorpus *corpus, int64_t split, const char *head, const char *tail,
                       Error *error);

/* Tells the user of anything in the text that is kept, but may not be meant. */
void text_corpus_print_notes(const TextCorpus *corpus);
