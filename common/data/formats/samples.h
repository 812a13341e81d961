/* A micro-batch as a loader makes it, in host memory. */
#pragma once

#include <stdint.h>

enum { SIDES = 2, NO_TARGET = -1 };

/* A sample of text is one sequence, and a pair is two: its source, then its target. */
typedef struct {
    int64_t count;
    const int32_t *lengths; /* of each sequence */
    const int32_t *tokens;  /* the sequences end to end */
    /* For pairs, and laid out like `tokens`. */
    const int32_t *masked; /* what the encoder is shown instead */
    const int32_t *labels; /* what the head must predict, or NO_TARGET */
} Samples;

/* What one or more micro-batches of pairs hold. */
typedef struct {
    int64_t pairs, tokens, targets[SIDES];
} PairCounts;

static inline void count_pairs(const Samples *samples, PairCounts *counts) {
    const int32_t *label = samples->labels;
    counts->pairs += samples->count;
    for (int64_t s = 0; s < SIDES * samples->count; s++) {
        counts->tokens += samples->lengths[s];
        for (int32_t i = 0; i < samples->lengths[s]; i++)
            counts->targets[s % SIDES] += *label++ != NO_TARGET;
    }
}
