/* Choosing what is still auto of a fixed step's split. The split decides the last bits of the
 * weights, so it goes by the memory that the machine has, and by what is free only where it must.
 */
#pragma once

#include "pipelines/plan/memory_needs.h"

/* The smallest that the step allows, or 0 if it allows none. */
int64_t smallest_batch(const Config *config);

/* Sets train.batch, without regard to what is free: the checkpoint's where that has these ranks and
 * this step. */
void choose_batch(Checks *checks, const Host *host);

/* Settles train.recompute, and only if that is not enough and `may_split`, takes a smaller
 * micro-batch and warns. The result may still not fit. */
void fit_free_memory(Checks *checks, const Host *host, bool may_split);
