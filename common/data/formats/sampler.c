#include "common/data/formats/sampler.h"

#include "common/base/random.h"

#include <string.h>

Order order_named(const char *name) {
    return strcmp(name, "random") == 0    ? ORDER_RANDOM
           : strcmp(name, "shuffle") == 0 ? ORDER_SHUFFLE
                                          : ORDER_SEQUENTIAL;
}

/* Sources of one size would otherwise be shuffled alike. */
static Sampler source_sampler(const Sampler *s, size_t source) {
    return (Sampler){.order = s->order,
                     .seed = random_at(random_at(s->seed, STREAM_SOURCE), source)};
}

static int64_t index_among(const Sampler *s, int64_t samples, int64_t sample) {
    const uint64_t count = (uint64_t)samples;
    uint64_t epoch = (uint64_t)sample / count, index = (uint64_t)sample % count;
    if (s->order == ORDER_RANDOM)
        index = random_below(random_at(random_at(s->seed, STREAM_OFFSET), (uint64_t)sample), count);
    if (s->order == ORDER_SHUFFLE)
        index = random_permute(random_at(random_at(s->seed, STREAM_SHUFFLE), epoch), index, count);
    return (int64_t)index;
}

int64_t sampler_index(const Sampler *s, const Holdout *holdout, int64_t sample) {
    if (s->mixture.count == 0)
        return holdout_kept(holdout, index_among(s, holdout_kept_count(holdout), sample));
    const size_t chosen = mixture_source_at(&s->mixture, sample, &sample);
    const Source *source = &s->mixture.sources[chosen];
    const Sampler own = source_sampler(s, chosen);
    return holdout_kept(holdout, source->first_kept + index_among(&own, source->kept, sample));
}

static int64_t offset_among(const Sampler *s, const Windows *w, int64_t sample) {
    uint64_t bits = random_at(random_at(s->seed, STREAM_OFFSET), (uint64_t)sample);
    /* After 64 offsets that touch held-out windows, it takes an aligned window instead. */
    for (int tries = 0; s->order == ORDER_RANDOM && tries < 64;
         tries++, bits = random_at(bits, 0)) {
        const int64_t offset = (int64_t)random_below(bits, (uint64_t)(w->tokens - w->seq_len));
        if (!holdout_has(&w->holdout, offset / w->stride) &&
            !holdout_has(&w->holdout, (offset + w->seq_len) / w->stride))
            return offset;
    }
    return sampler_index(s, &w->holdout, sample) * w->stride;
}

int64_t sampler_offset(const Sampler *s, const Windows *w, int64_t sample) {
    if (s->mixture.count == 0) return offset_among(s, w, sample);
    const size_t chosen = mixture_source_at(&s->mixture, sample, &sample);
    const Source *source = &s->mixture.sources[chosen];
    const Sampler own = source_sampler(s, chosen);
    Windows within = *w;
    within.tokens = source->tokens;
    within.holdout = s->mixture.strata[chosen];
    return source->first_token + offset_among(&own, &within, sample);
}
