/* Reads stores of sentence pairs. Each record is validated as it is read, and a damaged one is
 * BAD_INPUT. */
#pragma once

#include "common/data/stores/holdout.h"
#include "common/data/stores/lmdb_records.h"
#include "common/data/stores/pair_held.h"
#include "common/data/stores/pair_summary.h"

/* The third sequence that a run takes. */
typedef struct {
    PairExtra kind;
    int side;        /* it stands in where a record has none */
    int64_t longest; /* it is cut to this */
} ExtraWanted;

/* One or more stores, as if they were one. */
typedef struct {
    Buffer parts;
    PairSummary summary;
    Buffer record, extra;
    HeldSentences held;
    int64_t model_vocab; /* where set, reads refuse an id from this on */
    ExtraWanted wanted;  /* the caller may set it too */
} PairStore;

/* From a list of paths and patterns. Closing is safe on {0}. */
bool pair_store_open(PairStore *store, const char *list, Error *error);
void pair_store_close(PairStore *store);

/* The ids of each side, which last until the next read. */
bool pair_store_read(PairStore *store, int64_t index, Bytes sides[SIDES], Error *error);

/* The same, and then the sequence that is `wanted`, which is cut already; or an empty one. */
bool pair_store_read_all(PairStore *store, int64_t index, Bytes sequences[MOST_SEQUENCES],
                         Error *error);

/* From then on, a hard negative that is a sentence of a held-out pair counts as none. */
bool pair_store_hold_out(PairStore *store, const Holdout *holdout, Error *error);

/* Fails unless the ids are this tokenizer's. */
bool pair_store_check_tokenizer(const PairStore *store, const Tokenizer *tokenizer,
                                const char *owner, Error *error);
