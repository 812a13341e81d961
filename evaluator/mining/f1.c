#include "evaluator/mining/f1.h"

#include "evaluator/mining/retrieval.h"
#include "evaluator/results.h"

#include <stdlib.h>

/* What a threshold keeps. */
typedef struct {
    double threshold, f1;
    size_t pairs, correct;
} Cut;

static void sort_distinct(PairList *pairs) {
    qsort(pair_list_at(pairs, 0), pair_list_count(pairs), sizeof(ScoredPair), pair_compare_rows);
    size_t kept = 1;
    for (size_t i = 1; i < pair_list_count(pairs); i++)
        if (pair_compare_rows(pair_list_at(pairs, i), pair_list_at(pairs, kept - 1)) != 0)
            *pair_list_at(pairs, kept++) = *pair_list_at(pairs, i);
    pair_list_truncate(pairs, kept);
}

static Cut best_cut(const PairList *mined, const PairList *gold) {
    const size_t count = pair_list_count(mined), true_pairs = pair_list_count(gold);
    Cut best = {.threshold = NAN}, cut = {0};
    while (cut.pairs < count) {
        const ScoredPair *pair = pair_list_at(mined, cut.pairs++);
        cut.threshold = score_rounded(pair->score);
        if (bsearch(pair, pair_list_at(gold, 0), true_pairs, sizeof *pair, pair_compare_rows))
            cut.correct++;
        /* No threshold parts equal scores. */
        if (cut.pairs < count && score_rounded(pair[1].score) >= cut.threshold) continue;
        cut.f1 = 2 * (double)cut.correct / (double)(cut.pairs + true_pairs);
        if (best.pairs == 0 || cut.f1 > best.f1) best = cut;
    }
    return best;
}

void mining_put_f1(json_t *results, const PairList *mined, PairList *gold) {
    sort_distinct(gold);
    const Cut best = best_cut(mined, gold);
    const size_t true_pairs = pair_list_count(gold);
    const double correct = (double)best.correct;
    results_put(results, json_finite(correct / (double)best.pairs), "mining/precision");
    results_put(results, json_finite(correct / (double)true_pairs), "mining/recall");
    results_put(results, json_finite(best.f1), "mining/f1");
    results_put(results, json_finite(best.threshold), "mining/threshold");
    results_put(results, json_integer((json_int_t)best.pairs), "mining/pairs");
    results_put(results, json_integer((json_int_t)true_pairs), "mining/gold_pairs");
}
