#include "common/run/dataset.h"

#include <math.h>

Masking masking_of(const Config *config, const Specials *specials, int64_t vocabulary) {
    const double *shares = config->data.mask_probability;
    return (Masking){{shares[0], shares[1]}, config->data.seq_len, vocabulary, *specials};
}

bool dataset_open(Dataset *d, const char *list, const Config *config, bool training, Error *error) {
    *d = (Dataset){config_is_mexma(config)};
    const double holdout = training ? config->data.holdout : 0;
    if (d->of_pairs) {
        const PairSummary *summary = &d->pairs.summary;
        if (!pair_store_open(&d->pairs, list, error)) return false;
        d->holdout = holdout_of(summary->count, holdout, config->run.seed);
        d->fingerprint = summary->content;
        d->masking = masking_of(config, &summary->specials, summary->vocabulary);
        return true;
    }
    const TokenNeeds needs = {config->data.seq_len, config->model.vocab,
                              token_width(config->data.dtype)};
    if (!store_open(&d->tokens, list, needs, error)) return false;
    d->windows = windows_of(d->tokens.count, config->data.seq_len, holdout, config->run.seed);
    d->holdout = d->windows.holdout;
    d->fingerprint = d->tokens.fingerprint;
    d->stamp = d->tokens.stamp;
    return true;
}

void dataset_close(Dataset *d) {
    store_close(&d->tokens);
    pair_store_close(&d->pairs);
}

PairLoad pair_load(const PairSummary *s, int64_t batch, int64_t seq_len) {
    const double mean = (double)s->tokens / (double)s->count;
    const double variance = fmax(0, s->squares / (double)s->count - mean * mean);
    const int64_t most = batch * (s->longest < SIDES * seq_len ? s->longest : SIDES * seq_len);
    /* Of shuffled batches, few in ten thousand lie over four deviations out. */
    const double usual = ceil((double)batch * mean + 4 * sqrt((double)batch * variance));
    return (PairLoad){batch, usual < (double)most ? (int64_t)usual : most, most};
}
