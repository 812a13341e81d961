#include "common/data/formats/sampler.h"

#include "common/base/random.h"

#include <string.h>

Order order_named(const char *name) {
    return strcmp(name, "random") == 0    ? ORDER_RANDOM
           : strcmp(name, "shuffle") == 0 ? ORDER_SHUFFLE
                                          : ORDER_SEQUENTIAL;
}

int64_t sampler_index(const Sampler *s, const Holdout *holdout, int64_t sample) {
    const uint64_t count = (uint64_t)holdout_kept_count(holdout);
    uint64_t epoch = (uint64_t)sample / count, index = (uint64_t)sample % count;
    if (s->order == ORDER_RANDOM)
        index = random_below(random_at(random_at(s->seed, STREAM_OFFSET), (uint64_t)sample), count);
    if (s->order == ORDER_SHUFFLE)
        index = random_permute(random_at(random_at(s->seed, STREAM_SHUFFLE), epoch), index, count);
    return holdout_kept(holdout, (int64_t)index);
}

int64_t sampler_offset(const Sampler *s, const Windows *w, int64_t sample) {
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
