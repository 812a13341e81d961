/* Language modelling: the mean cross-entropy of each next token, over windows of running text. */
#pragma once

#include "common/objectives/objective.h"

extern const Objective causal_lm_objective;
