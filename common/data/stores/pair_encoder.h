/* Turns rows of sentence pairs into the records of a store. */
#pragma once

#include "common/data/readers/read_options.h"
#include "common/data/stores/unknown_tokens.h"

/* What the records are to hold besides two bare sentences. {0} is nothing. */
typedef struct {
    PairColumns columns;
    const Tokenizer *teacher; /* borrowed; for EXTRA_TEACHER */
} PairSettings;

/* Of the rows that were encoded. Starts as {0}. */
typedef struct {
    int64_t empty;     /* rows left out */
    int64_t longer;    /* sentences of over `long_from` ids */
    int64_t negatives; /* pairs that have one */
    UnknownTokens coverage;
} PairCounts;

void pair_counts_add(PairCounts *total, const PairCounts *more);

/* Fails if hard negatives were wanted and none was found. A record of JSON may lack the member, so
 * only this shows that its name is wrong. */
bool pair_counts_check(const PairCounts *counts, const PairSettings *settings, const char *name,
                       Error *error);

/* One for each thread. The caller sets the first four members, and the rest start as {0}. */
typedef struct {
    const Tokenizer *tokenizer;
    const PairSettings *settings;
    int64_t vocab, long_from; /* ids must be below the first */

    Rows records;
    PairCounts counts;
    Buffer caches[2]; /* of words: the tokenizer's, and the teacher's */
    Buffer prompted;
} PairEncoder;

void pair_encoder_free(PairEncoder *encoder);

/* Adds the row's record, unless a side is empty. */
bool pair_encode(PairEncoder *encoder, const Bytes texts[MOST_PAIR_FIELDS], Error *error);
