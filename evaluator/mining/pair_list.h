/* A growing array of pairs of sentences, by their rows in each side's set. */
#pragma once

#include "common/base/buffer.h"
#include "common/data/formats/samples.h"

typedef struct {
    int32_t rows[SIDES];
    double score;
} ScoredPair;

/* Starts as {0}. */
typedef struct {
    Buffer items;
} PairList;

static inline size_t pair_list_count(const PairList *list) {
    return list->items.size / sizeof(ScoredPair);
}

static inline ScoredPair *pair_list_at(const PairList *list, size_t index) {
    return (ScoredPair *)(void *)list->items.data + index;
}

static inline bool pair_list_add(PairList *list, ScoredPair pair, Error *error) {
    buffer_append(&list->items, &pair, sizeof pair);
    return buffer_check(&list->items, error);
}

static inline void pair_list_truncate(PairList *list, size_t count) {
    list->items.size = count * sizeof(ScoredPair);
}

static inline void pair_list_free(PairList *list) {
    buffer_free(&list->items);
}

/* For qsort and bsearch: by the source's row, then the target's. */
static inline int pair_compare_rows(const void *left, const void *right) {
    const int32_t *a = ((const ScoredPair *)left)->rows, *b = ((const ScoredPair *)right)->rows;
    const int side = a[0] == b[0];
    return (a[side] > b[side]) - (a[side] < b[side]);
}
