/* Which steps end an epoch, are evaluated, or are saved. These are pure functions of the settings,
 * which an Intervals borrows. */
#pragma once

#include "common/config/config.h"

typedef struct {
    const Config *config;
    int64_t samples;                   /* in an epoch */
    int64_t start_step, start_samples; /* where this attempt began */
} Intervals;

/* The samples that have been trained on by the end of a step. */
int64_t samples_after(const Intervals *intervals, int64_t step);

bool step_takes_last_sample(const Intervals *intervals, int64_t step);

/* The same, but only under train.epochs. */
bool step_ends_epoch(const Intervals *intervals, int64_t step);

/* Whether the weights of a step go to the evaluator. */
bool step_is_evaluated(const Intervals *intervals, int64_t step);

bool step_is_checkpoint(const Intervals *intervals, int64_t step);
bool step_is_snapshot(const Intervals *intervals, int64_t step);

/* The step whose score early stopping acts on at the end of this one, or -1. */
int64_t early_stop_step(const Intervals *intervals, int64_t step);
