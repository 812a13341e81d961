#include "common/data/stores/pair_held.h"

#include "common/base/hash.h"

#include <stdlib.h>

/* A cut sentence keeps its suffix, which is the same for all. */
uint64_t sentence_hash(Bytes ids, int64_t longest, Framing framing) {
    const int64_t own = (id_count(ids) < longest ? id_count(ids) : longest) - framing.after;
    return hash_bytes((Bytes){ids.data, own > 0 ? (size_t)own * sizeof(int32_t) : 0}, 0);
}

void held_sentences_free(HeldSentences *h) {
    buffer_free(&h->hashes);
}

void held_sentences_add(HeldSentences *h, const Bytes sides[SIDES]) {
    for (int side = 0; side < SIDES; side++) {
        const uint64_t hash = sentence_hash(sides[side], h->longest, h->framing);
        buffer_append(&h->hashes, &hash, sizeof hash);
    }
}

static int by_bytes(const void *first, const void *second) {
    return memcmp(first, second, sizeof(uint64_t));
}

bool held_sentences_sort(HeldSentences *h, Error *error) {
    if (h->hashes.size > 0)
        qsort(h->hashes.data, h->hashes.size / sizeof(uint64_t), sizeof(uint64_t), by_bytes);
    return buffer_check(&h->hashes, error);
}

bool held_sentences_have(const HeldSentences *h, Bytes sentence) {
    if (h->hashes.size == 0) return false;
    const uint64_t hash = sentence_hash(sentence, h->longest, h->framing);
    return bsearch(&hash, h->hashes.data, h->hashes.size / sizeof hash, sizeof hash, by_bytes);
}
