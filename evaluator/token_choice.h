/* Chooses the next token from its logits, in transformers' order: temperature, top-k, top-p. */
#pragma once

#include <stdint.h>

typedef struct {
    double temperature; /* 0 is greedy */
    int64_t top_k;      /* 0 is all */
    double top_p;       /* the fewest tokens whose probabilities add up to this; 1 is all */
} Sampling;

typedef struct {
    float logit;
    int32_t id;
} Candidate;

/* `candidates` is scratch for `count` of them, and `bits` are random. A NaN is never chosen, unless
 * there is nothing else. */
int32_t token_choose(const Sampling *sampling, const float *logits, Candidate *candidates,
                     int32_t count, uint64_t bits);
