/* Applies BPE's merges to one word, in O(n log n). Once the merges are added,
 * any number of threads may apply them, each with its own scratch buffer. */
#pragma once

#include "common/base/buffer.h"

typedef struct {
    int32_t left, right;
    int32_t rank, merged; /* ranks count from 1; 0 is an empty slot */
} Merge;

typedef struct {
    Merge *slots;
    size_t mask;
} Merges;

/* Makes room for `count` merges. */
bool merges_create(Merges *merges, size_t count, Error *error);
void merges_destroy(Merges *merges);
void merges_add(Merges *merges, Merge merge);

/* Merges, in place, the ids from byte `start` on. Running out of memory fails `ids`. */
void merges_apply(const Merges *merges, Buffer *ids, size_t start, Buffer *scratch);
