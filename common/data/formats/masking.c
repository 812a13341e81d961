#include "common/data/formats/masking.h"

#include "common/base/random.h"

const char *const sample_array_names[SAMPLE_ARRAYS] = {"lengths", "tokens", "labels", "masked"};

void samples_clear(SampleBuffers *b) {
    for (int i = 0; i < SAMPLE_ARRAYS; i++) buffer_clear(&b->arrays[i]);
}

void samples_free(SampleBuffers *b) {
    for (int i = 0; i < SAMPLE_ARRAYS; i++) buffer_free(&b->arrays[i]);
}

bool samples_check(const SampleBuffers *b, Error *error) {
    for (int i = 0; i < SAMPLE_ARRAYS; i++)
        if (b->arrays[i].failed) return FAIL_MEMORY(error);
    return true;
}

static const int32_t *array_of(const SampleBuffers *b, int array) {
    return b->arrays[array].size > 0 ? ids_of(buffer_bytes(&b->arrays[array])) : NULL;
}

Samples samples_of(const SampleBuffers *b, int64_t count) {
    const int64_t sequences = id_count(buffer_bytes(&b->arrays[ARRAY_LENGTHS]));
    return (Samples){.count = count,
                     .sequences = count > 0 ? (int)(sequences / count) : 0,
                     .lengths = array_of(b, ARRAY_LENGTHS),
                     .tokens = array_of(b, ARRAY_TOKENS),
                     .masked = array_of(b, ARRAY_MASKED),
                     .labels = array_of(b, ARRAY_LABELS)};
}

/* What a chosen token becomes: the mask, a random id or itself, at 8 : 1 : 1. */
static int32_t corrupt(const Masking *m, int32_t id, uint64_t key) {
    const double chance = random_unit(random_at(key, 1));
    if (chance < 0.8) return m->specials.mask;
    if (chance >= 0.9) return id;
    for (uint64_t attempt = 2;; attempt++) {
        id = (int32_t)random_below(random_at(key, attempt), (uint64_t)m->vocabulary);
        if (!is_special(&m->specials, id)) return id;
    }
}

bool samples_add_pair(SampleBuffers *b, const Masking *m, const Bytes sides[SIDES], uint64_t key,
                      Error *error) {
    const bool unmasked = m->probabilities[0] == 0 && m->probabilities[1] == 0;
    Buffer *tokens = &b->arrays[ARRAY_TOKENS];
    for (int side = 0; side < SIDES; side++) {
        const size_t start = tokens->size;
        const uint64_t side_key = random_at(key, (uint64_t)side);
        sentence_append(tokens, sides[side], m->longest, m->specials.framing);
        const Bytes sentence = bytes_after(buffer_bytes(tokens), start);
        ids_append(&b->arrays[ARRAY_LENGTHS], (int32_t)id_count(sentence));
        for (int64_t i = 0; m->masks && i < id_count(sentence); i++) {
            const int32_t id = ids_of(sentence)[i];
            const uint64_t own = random_at(side_key, (uint64_t)i);
            const bool chosen = !is_special(&m->specials, id) &&
                                random_unit(random_at(own, 0)) < m->probabilities[side];
            ids_append(&b->arrays[ARRAY_MASKED], chosen ? corrupt(m, id, own) : id);
            ids_append(&b->arrays[ARRAY_LABELS], chosen || unmasked ? id : NO_TARGET);
        }
    }
    return samples_check(b, error);
}

bool samples_add_extra(SampleBuffers *b, Bytes extra, Error *error) {
    if (extra.size == 0) return true;
    buffer_append(&b->arrays[ARRAY_TOKENS], extra.data, extra.size);
    ids_append(&b->arrays[ARRAY_LENGTHS], (int32_t)id_count(extra));
    return samples_check(b, error);
}
