/* Reads stores of sentence pairs. A record is two int32 lengths, then the ids of both sides. Each
 * is validated as it is read, and a damaged one is BAD_INPUT. */
#pragma once

#include "common/data/formats/samples.h"
#include "common/data/stores/lmdb_records.h"
#include "common/tokenizer/tokenizer.h"

#define PAIRS_KIND "pairs"

/* A stored sentence has at most this many ids. */
enum { LONGEST_SENTENCE = 8192 };

/* What a store's description says. Lengths are of both sides together. */
typedef struct {
    int64_t count, tokens, longest;
    double squares;
    uint64_t content; /* a hash of the records in order */
    uint64_t tokenizer;
    int64_t vocabulary;
    Specials specials;
} PairSummary;

void pair_summary_add(PairSummary *summary, Bytes record);
/* Of the stores that these two describe, one after the other. */
void pair_summary_join(PairSummary *summary, const PairSummary *next);
json_t *pair_summary_json(const PairSummary *summary);

/* Views of the two sides of a valid record. */
void pair_sides(Bytes record, Bytes sides[SIDES]);

/* One or more stores, as if they were one. */
typedef struct {
    Buffer parts;
    PairSummary summary;
    Buffer record;
    int64_t model_vocab; /* where set, reads refuse an id from this on */
} PairStore;

/* From a list of paths and patterns. Closing is safe on {0}. */
bool pair_store_open(PairStore *store, const char *list, Error *error);
void pair_store_close(PairStore *store);

/* The ids of each side, which last until the next read. */
bool pair_store_read(PairStore *store, int64_t index, Bytes sides[SIDES], Error *error);

/* Fails unless the ids are this tokenizer's. */
bool pair_store_check_tokenizer(const PairStore *store, const Tokenizer *tokenizer,
                                const char *owner, Error *error);
