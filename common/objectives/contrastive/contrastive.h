/* Contrastive training of a sentence encoder: each side of a pair must pick the other out of the
 * step's sentences, as in LaBSE (Feng et al., 2022). */
#pragma once

#include "common/objectives/objective.h"

extern const Objective contrastive_objective;
