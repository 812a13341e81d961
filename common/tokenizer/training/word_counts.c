#include "common/tokenizer/training/word_counts.h"

#include "common/base/hash.h"

static uint32_t *slot_of(const WordCounts *c, Bytes word) {
    uint32_t *slots = (void *)c->slots.data;
    const size_t mask = c->slots.size / sizeof *slots - 1;
    for (size_t at = hash_bytes(word, 0);; at++)
        if (!slots[at & mask] || bytes_same(rows_at(&c->words, slots[at & mask] - 1), word))
            return &slots[at & mask];
}

static bool has_failed(const WordCounts *c) {
    return c->words.data.failed || c->words.ends.failed || c->counts.failed || c->slots.failed;
}

static void grow(WordCounts *c) {
    enum { FIRST_SIZE = 1 << 16 };
    if (!buffer_extend(&c->slots, c->slots.size > 0 ? c->slots.size : FIRST_SIZE)) return;
    memset(c->slots.data, 0, c->slots.size);
    for (uint32_t i = 0; i < rows_count(&c->words); i++) *slot_of(c, rows_at(&c->words, i)) = i + 1;
}

void word_counts_add(WordCounts *c, Bytes word, int64_t count) {
    if (2 * rows_count(&c->words) * sizeof(uint32_t) >= c->slots.size && !has_failed(c)) grow(c);
    if (has_failed(c)) return;
    uint32_t *slot = slot_of(c, word);
    if (*slot) {
        ((int64_t *)(void *)c->counts.data)[*slot - 1] += count;
        return;
    }
    rows_add(&c->words, word);
    buffer_append(&c->counts, &count, sizeof count);
    *slot = (uint32_t)rows_count(&c->words);
}

bool word_counts_check(const WordCounts *c, Error *error) {
    return !has_failed(c) || FAIL_MEMORY(error);
}

void word_counts_clear(WordCounts *c) {
    rows_clear(&c->words);
    buffer_clear(&c->counts);
    buffer_clear(&c->slots);
}

void word_counts_free(WordCounts *c) {
    rows_free(&c->words);
    buffer_free(&c->counts);
    buffer_free(&c->slots);
}

static size_t bytes_above(const WordCounts *c, int64_t count) {
    size_t bytes = 0;
    for (size_t i = 0; i < rows_count(&c->words); i++)
        if (word_count_at(c, i) > count) bytes += rows_at(&c->words, i).size;
    return bytes;
}

void word_counts_prune(WordCounts *c, size_t most_bytes) {
    if (has_failed(c)) return;
    int64_t rare = 1;
    while (bytes_above(c, rare) > most_bytes) rare += 1 + rare / 4;
    WordCounts kept = {0};
    for (size_t i = 0; i < rows_count(&c->words); i++)
        if (word_count_at(c, i) > rare)
            word_counts_add(&kept, rows_at(&c->words, i), word_count_at(c, i));
    word_counts_free(c);
    *c = kept;
}
