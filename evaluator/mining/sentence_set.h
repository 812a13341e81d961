/* The distinct sentences of one side, in the order in which they first came. It owns copies. */
#pragma once

#include "common/base/rows.h"

/* Starts as {0}. */
typedef struct {
    Rows texts;
    int32_t *slots; /* a hash table of the rows' numbers, from 1 */
    size_t slot_count;
} SentenceSet;

/* Gives the sentence's row, which is a new one unless it was there. */
bool sentence_set_add(SentenceSet *set, Bytes sentence, int32_t *row, Error *error);

/* Its row, or -1. */
int32_t sentence_set_find(const SentenceSet *set, Bytes sentence);

void sentence_set_free(SentenceSet *set);

static inline int64_t sentence_set_count(const SentenceSet *set) {
    return (int64_t)rows_count(&set->texts);
}
