/* checkpoints/scores.json: how far scoring has come, the best, and what early stopping goes by. The
 * caller frees `history`. A damaged file is BAD_INPUT. */
#pragma once

#include "common/checkpoint/checkpoint.h"
#include "common/run/eval_tasks.h"
#include "trainer/intervals.h"

typedef struct {
    int64_t step;
    double value;
} PastScore;

typedef struct {
    int64_t scored[TASK_COUNT]; /* the last step, or -1 */
    CheckpointId best;          /* its step is -1 for none */
    CheckpointId former; /* the best under an earlier basis, until it is scored under this one */
    double best_value;
    uint64_t basis;
    Buffer history; /* of PastScore, oldest first; kept under early stopping only */
} Scores;

/* With no file, nothing has been scored. */
bool scores_read(Scores *scores, const char *run, Error *error);
bool scores_write(const Scores *scores, const char *run, Error *error);

/* The tasks that have not come as far as a step. */
Tasks scores_lacking(const Scores *scores, int64_t step);

/* Makes a folder the best if its score is lower, or equal and earlier. */
void scores_offer_best(Scores *scores, CheckpointId id, double value);

/* Forgets the history after a step. */
void scores_rewind(Scores *scores, int64_t step);

/* How many evaluations in a row, up to that of a step, have not beaten the best before them. */
int64_t scores_since_best(const Scores *scores, const Intervals *intervals, int64_t step);
