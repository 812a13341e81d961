/* Scored pairs as TSV with the header score, src, trg. A cell is quoted as in CSV only if it has a
 * quote, a tab or a line break, which is also how our reader tells that a TSV has quoting. */
#pragma once

#include "evaluator/mining/pair_list.h"
#include "evaluator/mining/sentence_set.h"

typedef struct {
    double threshold; /* the lowest score that is printed */
    bool verbatim;    /* no apostrophe goes before what a spreadsheet would run as a formula */
} OutputOptions;

/* To standard output, in the list's order. Then it tells the user how many were kept. */
bool mining_print(const PairList *pairs, const SentenceSet sets[SIDES], OutputOptions options,
                  Error *error);
