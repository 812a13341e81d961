#include "common/tokenizer/training/reservoir.h"

#include "common/base/random.h"

#include <stdlib.h>

bool reservoir_create(Reservoir *r, size_t capacity, size_t most_bytes, Error *error) {
    *r = (Reservoir){.sentences = calloc(capacity, sizeof *r->sentences),
                     .capacity = capacity,
                     .most_bytes = most_bytes};
    return r->sentences || FAIL_MEMORY(error);
}

void reservoir_free(Reservoir *r) {
    for (size_t i = 0; i < r->count; i++) free(r->sentences[i]);
    free(r->sentences);
}

static void replace(Reservoir *r, size_t slot, char *sentence) {
    r->bytes -= strlen(r->sentences[slot]);
    free(r->sentences[slot]);
    r->sentences[slot] = sentence;
}

/* Vitter's algorithm R. A random part of its sample is as fair, so it may shrink at any time. */
bool reservoir_offer(Reservoir *r, Bytes sentence, Error *error) {
    const uint64_t slot =
        r->seen < r->capacity ? r->seen : random_below(random_at(0, r->seen), r->seen + 1);
    r->seen++;
    if (slot >= r->capacity) return true;
    char *copy = strndup(sentence.data, sentence.size);
    if (!copy) return FAIL_MEMORY(error);
    r->bytes += strlen(copy);
    if (slot < r->count)
        replace(r, slot, copy);
    else
        r->sentences[r->count++] = copy;
    while (r->bytes > r->most_bytes) {
        replace(r, random_below(random_at(1, r->count), r->count), r->sentences[r->count - 1]);
        r->capacity = --r->count;
    }
    return true;
}
