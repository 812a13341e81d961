/* Text files on their way to becoming token files. */
#pragma once

#include "common/base/files.h"
#include "common/tokenizer/tokenizer.h"

typedef struct {
    size_t count;
    const char *const *paths; /* the caller's */
    Mapping *files;
    Bytes *texts; /* valid UTF-8, without a byte-order mark */
} Corpus;

/* Maps the files, and checks that each is text. Closing is safe after a failure, and on {0}. */
bool corpus_open(Corpus *corpus, const char *const *paths, size_t count, Error *error);
void corpus_close(Corpus *corpus);

/* One of the files, as a corpus that borrows from this one. */
static inline Corpus corpus_part(const Corpus *corpus, size_t index) {
    return (Corpus){1, corpus->paths + index, corpus->files + index, corpus->texts + index};
}

/* Counts the tokens, and fails on a character with no id or an id too large for 16 bits. */
bool corpus_count(const Corpus *corpus, const Tokenizer *tokenizer, int64_t *count, Error *error);

/* Writes the first `split` tokens to `head`, and the rest to `tail` unless that is NULL. */
bool corpus_write(const Corpus *corpus, const Tokenizer *tokenizer, int64_t split, const char *head,
                  const char *tail, Error *error);

/* Tells the user of anything in the text that is kept, but may not be meant. */
void corpus_remark(const Corpus *corpus);
