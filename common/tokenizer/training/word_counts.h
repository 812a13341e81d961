/* How often each word of a text occurs. Words keep the order in which they first came. */
#pragma once

#include "common/base/rows.h"

/* Starts as {0}. word_counts_check reports a failed allocation. */
typedef struct {
    Rows words;
    Buffer counts; /* an int64 for each */
    Buffer slots;  /* a hash table of index + 1 */
} WordCounts;

void word_counts_add(WordCounts *counts, Bytes word, int64_t count);
bool word_counts_check(const WordCounts *counts, Error *error);
void word_counts_clear(WordCounts *counts);
void word_counts_free(WordCounts *counts);

static inline int64_t word_count_at(const WordCounts *counts, size_t index) {
    return ((const int64_t *)(const void *)counts->counts.data)[index];
}

/* Forgets the rarest words, until those that are left have at most this many bytes. */
void word_counts_prune(WordCounts *counts, size_t most_bytes);
