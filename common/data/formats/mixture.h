/* Sources that are mixed by data.weights or data.temperature. Their stores are opened as one, end
 * to end, and a source is a range of that. Which source a sample index takes is a pure function of
 * the shares, in integers, and stored runs depend on every value here. Failures are BAD_INPUT. */
#pragma once

#include "common/config/config.h"
#include "common/data/stores/holdout.h"

enum { MOST_SOURCES = 500 };

/* Of some samples, in tokens. All are 0 where there are none. */
typedef struct {
    double mean, mean_square;
    int64_t longest;
} Lengths;

Lengths lengths_of(int64_t count, double sum, double squares, int64_t longest);

typedef struct {
    int64_t samples, kept; /* all that it has, and those that are trained on */
    int64_t tokens;        /* of running text; otherwise 0 */
    Lengths lengths;

    int64_t held;
    int64_t first_kept, first_token; /* the sums of `kept` and `tokens` over those before it */
    int64_t first_share, share;      /* likewise, in units that only compare with each other */
} Source;

/* Starts as {0}, which stands for data that is not mixed. */
typedef struct {
    Source *sources;
    Holdout *strata; /* for each source: what a split by position holds out of it */
    size_t count;
} Mixture;

static inline bool config_mixes(const Config *config) {
    return *config->data.weights || config->data.temperature > 0;
}

/* Reads data.weights, for this many items. `weights` has room for MOST_SOURCES. */
bool mixture_read_weights(const Config *config, size_t items, double *weights, Error *error);

/* A mixture is made in three steps. First, the caller fills in the first four members of each
 * source, as they are with nothing held out. Freeing is safe after a failure. */
bool mixture_create(Mixture *mixture, size_t count, Error *error);
void mixture_free(Mixture *mixture);

/* Then this divides data.holdout among the sources, with at least one sample from each. The result
 * is by position, and borrows from the mixture. */
Holdout mixture_holdout(Mixture *mixture, const Config *config);

/* Last, what was really held out decides the sizes, and with those the shares. */
bool mixture_set_shares(Mixture *mixture, const Holdout *holdout, const Config *config,
                        Error *error);

/* Adds the sizes and shares to the fingerprint of the joined stores. */
uint64_t mixture_fingerprint(const Mixture *mixture, uint64_t stores);

/* The source that a sample index takes. `*before` is how often it was taken at lower indices. */
size_t mixture_source_at(const Mixture *mixture, int64_t index, int64_t *before);

/* How many of the first `samples` come from a source. That is within half a sample of its share for
 * each time that the count of sources can be halved. */
int64_t mixture_taken(const Mixture *mixture, size_t source, int64_t samples);

/* As a fraction. */
double mixture_share(const Mixture *mixture, size_t source);

Lengths mixture_lengths(const Mixture *mixture);
