/* One score of the evaluator over a run, lower being better. Evaluations may come late, be replayed
 * after a crash, or measure something else after a resume; it keeps those that count and compare.
 */
#pragma once

#include "common/base/json.h"

/* The value is NaN where there is none. */
typedef struct {
    int64_t step;
    double value;
} Score;

/* Starts as {0}, but for `key`. A score that there is no memory for is left out. */
typedef struct {
    const char *key;
    Buffer scores;   /* one for each step, in order */
    json_t *initial; /* the record of step 0, while it compares with the latest; or NULL */
    json_t *latest;  /* the record of the newest weights; or NULL */
    uint64_t input;  /* a hash of what was measured; 0 where the records do not say */
    bool changed;    /* step 0 was scored, but no longer compares */
    bool undone;     /* the trainer has gone back to before the latest */
    int64_t starts;  /* of the trainer */
} ScoreHistory;

void score_history_free(ScoreHistory *history);

/* Passes over a record without the score. One with another `input` puts an end to the earlier. */
void score_history_add(ScoreHistory *history, json_t *row, uint64_t input);

/* The trainer has started, from this step. */
void score_history_resume(ScoreHistory *history, int64_t step);

/* Forgets the scores from before the trainer's latest start. */
void score_history_forget(ScoreHistory *history);

Score score_latest(const ScoreHistory *history);

/* Of equals, the earliest. */
Score score_lowest(const ScoreHistory *history);
