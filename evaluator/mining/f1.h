/* How well mining finds the true pairs, as the BUCC shared task measures it. */
#pragma once

#include "common/base/json.h"
#include "evaluator/mining/pair_list.h"

/* Puts the metrics under mining/: precision, recall and F1 at the threshold with the best F1, the
 * highest of equals. `mined` is best first. `gold` is not empty; it is sorted, and loses its
 * repeats. */
void mining_put_f1(json_t *results, const PairList *mined, PairList *gold);
