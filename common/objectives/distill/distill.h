/* Multilingual distillation (Reimers and Gurevych, 2020): the embeddings of both sides of a pair
 * are drawn, by their mean squared error, to a frozen teacher's embedding of one side. */
#pragma once

#include "common/objectives/objective.h"

extern const Objective distill_objective;
