/* What the records so far add up to: the figures that the terminal and the report quote. */
#pragma once

#include "common/base/json.h"
#include "common/config/config.h"

/* An evaluation's figure, lower being better. The values are NaN until there is one. */
typedef struct {
    double last, best;
    int64_t last_step, best_step;
} Score;

/* All zero unless data is the bottleneck. */
typedef struct {
    double share; /* of the time, spent waiting */
    int64_t loaders, needed;
} Shortage;

/* Moving moments of the loss against the step, and its range. */
typedef struct {
    double step, loss, variance, covariance, lowest, highest;
} Trend;

typedef struct {
    const Config *config;
    int64_t step, attempt;                  /* of the latest training record */
    double loss, tokens_per_s, steps_per_s; /* smoothed; NaN until known */
    Trend losses;
    Score validation, heldout_xsim, xsim;

    /* Over the whole run. A step that is replayed counts once. */
    int64_t furthest, skipped, restarts;
    double loss_sum, loss_steps, seconds, tokens, waited;

    /* The trainer's latest attempt, whether it followed a crash, and whether it has ended in order.
     */
    struct {
        int64_t attempt;
        bool restarted, ended;
    } trainer;

    /* The wait for data when it was last judged, and since. */
    Shortage shortage;
    int64_t loaders;
    struct {
        double seconds, waited;
        int64_t loaders;
    } recent;
} Tally;

Tally tally_start(const Config *config);
void tally_add(Tally *tally, const json_t *row);

double tally_mean_loss(const Tally *tally);
double tally_seconds_left(const Tally *tally);

/* A few lines on the whole run, each ended by a newline. */
void tally_summarize(const Tally *tally, Buffer *out);

/* Says so, and what to type. */
void shortage_describe(const Shortage *shortage, const char *run_folder, Buffer *out);
