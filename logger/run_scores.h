/* A run's validation loss and xSIM, and how they compare with the base's. The base is step 0 of a
 * run that began from model.init. It borrows its Config. */
#pragma once

#include "common/config/config.h"
#include "logger/score_history.h"

typedef enum { SCORE_LOSS, SCORE_HELD_OUT, SCORE_FLORES, SCORE_KINDS } ScoreKind;

typedef struct {
    const Config *config;
    ScoreHistory histories[SCORE_KINDS];
} RunScores;

/* Freeing is safe on {0}. */
RunScores run_scores_start(const Config *config);
void run_scores_free(RunScores *scores);

void run_scores_add(RunScores *scores, json_t *row);

/* The base's record, or NULL unless there is a later one that compares with it. */
const json_t *run_scores_base(const RunScores *scores, ScoreKind kind);

/* A line for each score, and for its languages. Each is ended by a newline. */
void run_scores_summarize(const RunScores *scores, Buffer *out);

/* Appends a sentence or two if the newest model is worse than the base, or cannot be compared with
 * it. It looks for `best` and `final` in the run's folder. */
void run_scores_warn(const RunScores *scores, const char *run_folder, Buffer *out);
