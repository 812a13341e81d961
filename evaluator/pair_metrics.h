/* MEXMA's losses and mining accuracies on pairs that are held in memory. */
#pragma once

#include "common/data/formats/masking.h"
#include "evaluator/embedding.h"

typedef struct {
    Rows sides[SIDES]; /* ids */
    int64_t group;     /* pairs in each language; no batch holds two languages */
    int64_t batch;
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
    PairCounts counts;
    double terms[LOSS_TERMS];
    int64_t mined, hits[2][SIDES];
} PairScores;

/* Adds a batch of embeddings to the hits, and normalises them. */
void mine_batch(PairScores *scores, const Vectors *sources, const Vectors *targets);

/* Runs the whole model on one batch. Needs the instance's scoring pass. */
bool score_samples(Instance *model, const Samples *samples, PairScores *scores, Error *error);

/* The same on every batch, with masks that depend only on a pair's place in the set. */
bool validate_pairs(Instance *model, const PairSet *set, const Masking *masking, Pacer *pacer,
                    PairScores *scores, Error *error);

/* With no head, the hits alone, from the set's embeddings. */
void mine_pairs(const PairSet *set, const Vectors sides[SIDES], PairScores *scores);

double pair_loss(const PairScores *scores, const LossWeights *weights);

/* Under val/. The losses are left out where none was computed. */
void put_pair_scores(json_t *results, const PairScores *scores, const LossWeights *weights);
