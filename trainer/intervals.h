/* Which steps end an epoch, are evaluated, or are kept. */
#pragma once

#include "common/config/config.h"

typedef struct {
    const Config *config;
    int64_t samples;     /* in an epoch */
    int64_t step, draws; /* where this attempt began */
} Cadence;

/* The draws that have been taken by the end of a step. */
int64_t draws_after(const Cadence *cadence, int64_t step);

bool step_takes_last_sample(const Cadence *cadence, int64_t step);

/* The same, but only under train.epochs. */
bool step_ends_epoch(const Cadence *cadence, int64_t step);

/* Whether the weights of a step go to the evaluator. */
bool step_is_evaluated(const Cadence *cadence, int64_t step);

bool step_is_checkpoint(const Cadence *cadence, int64_t step);
bool step_is_snapshot(const Cadence *cadence, int64_t step);

/* The step whose score early stopping acts on at the end of this one, or -1. */
int64_t step_judged_at(const Cadence *cadence, int64_t step);
