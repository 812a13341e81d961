/* A run's stores, of tokens or of pairs as its model needs, and the samples that they hold. */
#pragma once

#include "common/config/config.h"
#include "common/models/mexma.h"
#include "common/store/holdout.h"
#include "common/store/masking.h"
#include "common/store/pairs.h"
#include "common/store/tokens.h"

typedef struct {
    bool of_pairs;
    Holdout holdout; /* counts the samples, too */
    uint64_t fingerprint, stamp;

    TokenStore tokens;
    Windows windows;

    PairStore pairs;
    Masking masking;
} Dataset;

/* From a list of paths and patterns. Only training data is subject to data.holdout. Closing is safe
 * after a failure, and on {0}. */
bool dataset_open(Dataset *data, const char *list, const Config *config, bool training,
                  Error *error);
void dataset_close(Dataset *data);

Masking masking_of(const Config *config, const Specials *specials, int64_t vocabulary);

/* What micro-batches of this size from such pairs will hold. */
PairLoad pair_load(const PairSummary *summary, int64_t batch, int64_t seq_len);
