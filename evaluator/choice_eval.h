/* Multiple choice, as lm-evaluation-harness scores it: the pick is the likeliest choice, or for
 * accuracy_norm the likeliest per character, and the first on a tie. */
#pragma once

#include "evaluator/eval_suite.h"

/* Adds choices/NAME/accuracy and accuracy_norm, from 0 to 1, to the run's results. */
bool choice_eval_run(const ChoiceSet *set, const EvalRun *run, Error *error);
