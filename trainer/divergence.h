/* Tells from the training loss whether a run has diverged. Only pruning depends on it, so a false
 * alarm costs one checkpoint's room. */
#pragma once

#include "common/checkpoint/checkpoint.h"

/* Counts a step's loss, and says whether its weights are about as good as any so far. */
bool divergence_update(Divergence *divergence, double loss);

/* Whether the loss has risen well above its lowest, and stayed there. */
bool has_diverged(const Divergence *divergence);
