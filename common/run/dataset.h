/* A run's stores, of tokens or of pairs as its model needs, and the samples that they hold. */
#pragma once

#include "common/config/config.h"
#include "common/data/formats/masking.h"
#include "common/data/stores/pair_split.h"
#include "common/data/stores/pair_store.h"
#include "common/data/stores/token_store.h"
#include "common/models/mexma.h"

/* In the run folder: the stores that are made from raw data, and the split of pairs. */
#define PREPARED_FOLDER "prepared"

typedef struct {
    bool of_pairs;
    Holdout holdout; /* counts the samples, too */
    uint64_t fingerprint, stamp;

    TokenStore tokens;
    Windows windows;

    PairStore pairs;
    PairSplit split; /* which `holdout` borrows from, if it is by content */
    Masking masking;
} Dataset;

/* From a list of paths and patterns. Only training data is subject to data.holdout. Closing is safe
 * after a failure, and on {0}. */
bool dataset_open(Dataset *data, const char *list, const Config *config, bool training,
                  Error *error);
void dataset_close(Dataset *data);

/* The split by content that data.holdout asks of these pairs, not yet made; or false. */
bool split_wanted(const Config *config, const PairSummary *pairs, PairSplit *split);

Masking masking_of(const Config *config, const Specials *specials, int64_t vocabulary);

/* What micro-batches of this size from such pairs will hold. */
PairLoad pair_load(const PairSummary *summary, int64_t batch, int64_t seq_len);
