/* A step's size, and what that leaves open of its split into micro-batches. */
#pragma once

#include "pipelines/plan/checks.h"

/* Whether the loss compares the samples of one micro-batch, so that the split changes more than the
 * rounding. */
bool batch_changes_loss(const Config *config);

/* Of a step of fixed size, once run.ranks is final. If either of train.batch and train.accumulate
 * is set, the other follows; otherwise both stay auto. */
bool complete_split(Checks *checks, Error *error);

/* Whether the run may have micro-batches of this size. With a fixed step, they must make it up. */
bool batch_is_possible(const Config *config, int64_t batch);

/* The settings with such micro-batches. The copy borrows their text. */
Config with_batch(const Config *config, int64_t batch, bool recompute);

/* "8 ranks x 2 micro-batches of 32, with recomputation" */
Label describe_split(const Config *config);
