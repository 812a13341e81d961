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

Holdout holdout_join(const Holdout *parts, size_t count, int64_t seed) {
    Holdout joined = holdout_of(0, 0, seed);
    joined.parts = parts;
    joined.part_count = count;
    for (size_t i = 0; i < count; i++) {
        joined.samples += parts[i].samples;
        joined.held += parts[i].held;
    }
    return joined;
}

static int64_t pool_size(const Holdout *h, bool held) {
    return held ? h->held : holdout_kept_count(h);
}

/* Finds the part that has the index-th sample of a pool, and returns where that part begins. */
static int64_t enter_part(const Holdout **h, bool held, int64_t *index) {
    int64_t first = 0;
    if (!(*h)->parts) return first;
    for (*h = (*h)->parts; *index >= pool_size(*h, held); ++*h) {
        *index -= pool_size(*h, held);
        first += (*h)->samples;
    }
    return first;
}

static int64_t stratum_start(const Holdout *h, int64_t stratum) {
    return (int64_t)((Wide)stratum * h->samples / h->held);
}

int64_t holdout_held(const Holdout *h, int64_t index) {
    if (h->held_list) return h->held_list[index];
    const int64_t first = enter_part(&h, true, &index);
    const int64_t start = stratum_start(h, index), size = stratum_start(h, index + 1) - start;
    return first + start +
           (int64_t)random_below(random_at(h->key, (uint64_t)index), (uint64_t)size);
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
    const int64_t first = enter_part(&h, false, &index);
    if (h->held == 0) return first + index;
    /* The strata before the s-th keep floor(s x kept / held) samples between them. */
    const int64_t stratum = (int64_t)(((Wide)(index + 1) * h->held - 1) / (h->samples - h->held));
    return first + index + stratum + (index + stratum >= holdout_held(h, stratum));
}

int64_t holdout_count_before(const Holdout *h, bool held, int64_t sample) {
    int64_t below = 0;
    for (int64_t above = pool_size(h, held); below < above;) {
        const int64_t middle = (below + above) / 2;
        if ((held ? holdout_held : holdout_kept)(h, middle) < sample)
            below = middle + 1;
        else
            above = middle;
    }
    return below;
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

Selection selection_of(Holdout holdout, bool held, int64_t most) {
    const int64_t size = pool_size(&holdout, held);
    return (Selection){.holdout = holdout, .held = held, .count = most < size ? most : size};
}

int64_t selection_at(const Selection *s, int64_t index) {
    const int64_t chosen = (int64_t)((Wide)index * pool_size(&s->holdout, s->held) / s->count);
    return (s->held ? holdout_held : holdout_kept)(&s->holdout, chosen);
}
