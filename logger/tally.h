/* What the records so far add up to: the figures that the terminal and the report quote. */
#pragma once

#include "common/base/json.h"
#include "common/config/config.h"

/* An evaluation's figure, lower being better. The values are NaN until there is one. */
typedef struct {
    double last, best;
    int64_t last_step, best_step;
} Score;

typedef struct {
    const Config *config;
    int64_t step, attempt;                  /* of the latest training record */
    double loss, tokens_per_s, steps_per_s; /* smoothed; NaN until known */
    Score validation, heldout_xsim, xsim;

    /* Over the whole run. A step that is replayed counts once. */
    int64_t furthest, skipped, restarts;
    double loss_sum, loss_steps, seconds, tokens, waited;

    /* Since the wait for data was last judged. */
    struct {
        double seconds, waited;
        int64_t loaders;
    } recent;
} Tally;

Tally tally_start(const Config *config);
void tally_add(Tally *tally, const json_t *row);

double tally_mean_loss(const Tally *tally);
double tally_seconds_left(const Tally *tally);

typedef struct {
    double share; /* of the time, spent waiting */
    int64_t loaders, needed;
} Shortage;

/* True when the latest stretch of training was held up by its data. Each is judged once. */
bool tally_shortage(Tally *tally, Shortage *shortage);

/* A few lines on the whole run, each ended by a newline. */
void tally_summarize(const Tally *tally, Buffer *out);
