/* Counter-based random numbers: each is a pure function of a key and an index, so there is no state
 * to save or share. Stored runs depend on every value. */
#pragma once

#include <stdint.h>

/* Separate uses of one seed. */
typedef enum {
    STREAM_INIT = 1,
    STREAM_OFFSET,
    STREAM_SHUFFLE,
    STREAM_DROPOUT,
    STREAM_SAMPLE,
    STREAM_MASK,
    STREAM_HOLDOUT,
    STREAM_SOURCE
} Stream;

/* The index-th random number under a key, which serves in turn as a key. */
uint64_t random_at(uint64_t key, uint64_t index);

/* From random bits: a number in [0, 1), and one in [0, limit). */
double random_unit(uint64_t bits);
uint64_t random_below(uint64_t bits, uint64_t limit);

/* Where a keyed permutation of [0, count) sends `index`. Takes no memory. */
uint64_t random_permute(uint64_t key, uint64_t index, uint64_t count);
