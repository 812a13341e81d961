#include "common/data/stores/holdout.h"

#include "common/base/random.h"

#include <math.h>

__extension__ typedef __int128 Wide;

Holdout holdout_of(int64_t samples, double amount, int64_t seed) {
    const double held = amount >= 1  ? amount
                        : amount > 0 ? fmax(1, round(amount * (double)samples))
                                     : 0;
    return (Holdout){.samples = samples,
                     .held = held < (double)samples ? (int64_t)held : samples,
                     .key = random_at((uint64_t)seed, STREAM_HOLDOUT)};
}

static int64_t stratum_start(const Holdout *h, int64_t stratum) {
    return (int64_t)((Wide)stratum * h->samples / h->held);
}

int64_t holdout_held(const Holdout *h, int64_t index) {
    if (h->held_list) return h->held_list[index];
    const int64_t start = stratum_start(h, index), size = stratum_start(h, index + 1) - start;
    return start + (int64_t)random_below(random_at(h->key, (uint64_t)index), (uint64_t)size);
}

/* Of the listed samples, those before the index-th that is kept. */
static int64_t skipped_before(const Holdout *h, int64_t index) {
    int64_t below = 0;
    for (int64_t above = h->held + h->left_out; below < above;) {
        const int64_t middle = (below + above) / 2;
        if (h->skipped_list[middle] - middle <= index)
            below = middle + 1;
        else
            above = middle;
    }
    return below;
}

int64_t holdout_kept(const Holdout *h, int64_t index) {
    if (h->skipped_list) return index + skipped_before(h, index);
    if (h->held == 0) return index;
    /* The strata before the s-th keep floor(s x kept / held) samples between them. */
    const int64_t stratum = (int64_t)(((Wide)(index + 1) * h->held - 1) / (h->samples - h->held));
    return index + stratum + (index + stratum >= holdout_held(h, stratum));
}

bool holdout_has(const Holdout *h, int64_t sample) {
    return h->held > 0 && sample < h->samples &&
           holdout_held(h, (int64_t)(((Wide)(sample + 1) * h->held - 1) / h->samples)) == sample;
}

Windows windows_of(int64_t tokens, int64_t seq_len, double holdout, int64_t seed) {
    const int64_t count = holdout > 0 ? tokens / (seq_len + 1) : (tokens - 1) / seq_len;
    return (Windows){.tokens = tokens,
                     .seq_len = seq_len,
                     .stride = seq_len + (holdout > 0),
                     .holdout = holdout_of(count, holdout, seed)};
}

static int64_t pool_size(const Selection *s) {
    return s->held ? s->holdout.held : holdout_kept_count(&s->holdout);
}

Selection selection_of(Holdout holdout, bool held, int64_t most) {
    Selection s = {.holdout = holdout, .held = held};
    s.count = most < pool_size(&s) ? most : pool_size(&s);
    return s;
}

int64_t selection_at(const Selection *s, int64_t index) {
    const int64_t chosen = (int64_t)((Wide)index * pool_size(s) / s->count);
    return (s->held ? holdout_held : holdout_kept)(&s->holdout, chosen);
}
