#include "common/data/formats/sampler.h"

#include "common/base/random.h"

#include <string.h>

Order order_named(const char *name) {
    return strcmp(name, "random") == 0    ? ORDER_RANDOM
           : strcmp(name, "shuffle") == 0 ? ORDER_SHUFFLE
                                          : ORDER_SEQUENTIAL;
}

int64_t sampler_index(const Sampler *s, const Holdout *holdout, int64_t draw) {
    const uint64_t count = (uint64_t)holdout_kept_count(holdout);
    uint64_t epoch = (uint64_t)draw / count, index = (uint64_t)draw % count;
    if (s->order == ORDER_RANDOM)
        index = random_below(random_at(random_at(s->seed, STREAM_OFFSET), (uint64_t)draw), count);
    if (s->order == ORDER_SHUFFLE)
        index = random_permute(random_at(random_at(s->seed, STREAM_SHUFFLE), epoch), index, count);
    return holdout_kept(holdout, (int64_t)index);
}

int64_t sampler_offset(const Sampler *s, const Windows *w, int64_t draw) {
    uint64_t bits = random_at(random_at(s->seed, STREAM_OFFSET), (uint64_t)draw);
    /* Where nearly all is held out, a whole window is the likelier find. */
    for (int tries = 0; s->order == ORDER_RANDOM && tries < 64;
         tries++, bits = random_at(bits, 0)) {
        const int64_t offset = (int64_t)random_below(bits, (uint64_t)(w->tokens - w->seq_len));
        if (!holdout_has(&w->holdout, offset / w->stride) &&
            !holdout_has(&w->holdout, (offset + w->seq_len) / w->stride))
            return offset;
    }
    return sampler_index(s, &w->holdout, draw) * w->stride;
}

static bool add_window(const Sampler *s, Dataset *data, int64_t draw, SampleBuffers *samples,
                       Error *error) {
    const int64_t length = data->windows.seq_len + 1;
    ids_append(&samples->arrays[ARRAY_LENGTHS], (int32_t)length);
    int32_t *tokens =
        buffer_extend(&samples->arrays[ARRAY_TOKENS], (size_t)length * sizeof *tokens);
    if (!tokens || samples->arrays[ARRAY_LENGTHS].failed) return FAIL_MEMORY(error);
    return store_read(&data->tokens, sampler_offset(s, &data->windows, draw), length, tokens,
                      error);
}

static bool add_pair(const Sampler *s, Dataset *data, int64_t draw, SampleBuffers *samples,
                     Error *error) {
    Bytes sides[SIDES];
    return pair_store_read(&data->pairs, sampler_index(s, &data->holdout, draw), sides, error) &&
           samples_add_pair(samples, &data->masking, sides,
                            random_at(random_at(s->seed, STREAM_MASK), (uint64_t)draw), error);
}

bool sampler_fill(const Sampler *s, Dataset *data, int64_t first, int64_t count,
                  SampleBuffers *samples, Error *error) {
    samples_clear(samples);
    for (int64_t draw = first; draw < first + count; draw++)
        if (!(data->of_pairs ? add_pair : add_window)(s, data, draw, samples, error)) return false;
    return true;
}
