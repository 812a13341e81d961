/* Whether training is going well, by its loss. Only pruning depends on it, so a false alarm costs
 * one checkpoint's room. */
#pragma once

#include "common/checkpoint/checkpoint.h"

/* Counts a step's loss, and says whether the weights that gave it are about as good as any so far.
 */
bool health_add(Health *health, double loss);

/* Whether the loss has risen well above its lowest, and stayed there. */
bool health_is_poor(const Health *health);
