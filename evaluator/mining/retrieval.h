/* From nearest neighbours to scored pairs, as Artetxe and Schwenk (2019) mine them. */
#pragma once

#include "evaluator/margin_search.h"
#include "evaluator/mining/pair_list.h"

#include <math.h>

typedef enum {
    RETRIEVAL_MAX,          /* both sides' picks, by falling score, with no sentence used twice */
    RETRIEVAL_FORWARD,      /* each source's pick */
    RETRIEVAL_INTERSECTION, /* the sentences that pick each other */
    RETRIEVALS
} Retrieval;

/* For the value of --retrieval. */
bool retrieval_parse(const char *name, Retrieval *retrieval, Error *error);

/* Fills an empty list, best first. Equal scores go by the source's row, then the target's. */
bool retrieve_pairs(const Nearest *nearest, Margin margin, Retrieval retrieval, PairList *pairs,
                    Error *error);

/* Gives each pair its score. The sets are those that were searched. */
void score_pairs(const Nearest *nearest, Margin margin, const Vectors sets[SIDES],
                 const PairList *pairs);

/* A score to the six decimals that are printed. Thresholds apply to this, so that a score that is
 * copied from the output keeps its own row. Adding 0 turns -0 into 0. */
static inline double score_rounded(double score) {
    return round(score * 1e6) / 1e6 + 0.0;
}
