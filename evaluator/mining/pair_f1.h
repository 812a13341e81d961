/* Mining among given pairs, whose two sides stand for the texts that are not aligned. */
#pragma once

#include "common/base/json.h"
#include "common/base/rows.h"
#include "evaluator/margin_search.h"

/* Puts the metrics of f1.h, for the retrieval `max`. Row i of each side is pair i, and equal rows
 * are one sentence. The vectors are of unit length, and lose those of the repeats. */
bool mining_put_pair_f1(json_t *results, const Search *search, const Rows sides[SIDES],
                        Vectors vectors[SIDES], Error *error);
