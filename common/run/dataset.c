#include "common/run/dataset.h"

#include "common/run/data_files.h"

#include <math.h>

Masking masking_of(const Config *config, const Specials *specials, int64_t vocabulary) {
    const double *shares = config->data.mask_probability;
    return (Masking){{shares[0], shares[1]}, config->data.seq_len, vocabulary, *specials};
}

bool split_wanted(const Config *config, const PairSummary *pairs, PairSplit *split) {
    const Holdout wanted = holdout_of(pairs->count, config->data.holdout, config->run.seed);
    if (!splits_by_content(config) || wanted.held == 0 || wanted.held == wanted.samples)
        return false;
    *split = pair_split_of(wanted, config->data.seq_len, pairs->content);
    return true;
}

static bool read_pair(void *store, int64_t index, Bytes sides[SIDES], Error *error) {
    return pair_store_read(store, index, sides, error);
}

/* The checks before a run save the split, so that its processes need not read every pair. */
static bool split_pairs(Dataset *d, const Config *config, Error *error) {
    if (!split_wanted(config, &d->pairs.summary, &d->split)) return true;
    if (!pair_split_load(&d->split, path_join(config->run.dir, PREPARED_FOLDER).text) &&
        !pair_split_make(&d->split, (PairStream){.context = &d->pairs, .read = read_pair},
                         path_temporary(), error))
        return false;
    d->holdout = pair_split_holdout(&d->split);
    return true;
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
        return !training || split_pairs(d, config, error);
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
    pair_split_free(&d->split);
}

PairLoad pair_load(const PairSummary *s, int64_t batch, int64_t seq_len) {
    const double mean = (double)s->tokens / (double)s->count;
    const double variance = fmax(0, s->squares / (double)s->count - mean * mean);
    const int64_t most = batch * (s->longest < SIDES * seq_len ? s->longest : SIDES * seq_len);
    /* Of shuffled batches, few in ten thousand lie over four deviations out. */
    const double usual = ceil((double)batch * mean + 4 * sqrt((double)batch * variance));
    return (PairLoad){batch, usual < (double)most ? (int64_t)usual : most, most};
}
