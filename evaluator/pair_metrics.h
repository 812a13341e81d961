/* An objective's losses on pairs that are held in memory, and how often a sentence's nearest
 * neighbour in its batch is its translation. Fails if the device does, or with STOPPED. */
#pragma once

#include "common/data/formats/masking.h"
#include "evaluator/embedding.h"

typedef struct {
    Rows sides[SIDES]; /* ids */
    Rows teacher;      /* those that a teacher reads; or none */
    int64_t group;     /* pairs in each language; no batch holds two languages */
    int64_t batch;
    bool by_text; /* a sentence with the same ids as the translation counts as the translation */
} PairSet;

static inline int64_t pair_set_count(const PairSet *set) {
    return (int64_t)rows_count(&set->sides[0]);
}

void pair_set_free(PairSet *set);

/* The tokens of its largest batch. */
int64_t pair_set_most_tokens(const PairSet *set, int64_t seq_len);

/* Sums over pairs. `hits` counts those whose translation is the nearest in its batch, and those for
 * which it is among the three nearest, in each direction. */
typedef struct {
    LossTotals losses;
    int64_t mined, hits[2][SIDES];
} PairScores;

/* Runs the whole model on the batch that starts at pair `first`. The model must have been created
 * to score. */
bool score_samples(Model *model, const Samples *samples, const PairSet *set, int64_t first,
                   PairScores *scores, Error *error);

/* The same on every batch, with masks that depend only on a pair's place in the set. */
bool validate_pairs(Model *model, const PairSet *set, const Masking *masking,
                    EvalProgress *progress, PairScores *scores, Error *error);

/* With no head, the hits alone, from the set's embeddings. */
void mine_pairs(const PairSet *set, const Vectors sides[SIDES], PairScores *scores);

/* Under val/. */
void put_accuracies(json_t *results, const PairScores *scores);
