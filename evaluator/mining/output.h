/* Scored pairs as TSV with the header score, src, trg. A cell is quoted as in CSV only if it has a
 * quote, a tab or a line break, which is also how our reader tells that a TSV has quoting. A
 * formula gets an apostrophe, which our reader removes. */
#pragma once

#include "evaluator/mining/pair_list.h"
#include "evaluator/mining/sentence_set.h"

/* Prints those that score at least `threshold`, in the list's order, and says how many they are. */
bool mining_print(const PairList *pairs, const SentenceSet sets[SIDES], double threshold,
                  Error *error);
