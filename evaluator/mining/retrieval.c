#include "evaluator/mining/retrieval.h"

#include "common/base/allocate.h"

bool retrieval_parse(const char *name, Retrieval *retrieval, Error *error) {
    static const char *const names[RETRIEVALS] = {"max", "forward", "intersection"};
    for (*retrieval = 0; *retrieval < RETRIEVALS; ++*retrieval)
        if (strcasecmp(name, names[*retrieval]) == 0) return true;
    return FAIL(error, BAD_INPUT, "--retrieval is '%s', but must be max, forward or intersection",
                name);
}

/* A ratio has no value where the neighbours' mean cosine is 0. */
static double score_of(const Nearest *n, Margin margin, const ScoredPair *pair, double cosine) {
    const double score = margin_score(n, margin, (int64_t[]){pair->rows[0], pair->rows[1]}, cosine);
    return isfinite(score) ? score : 0;
}

static bool add_picks(const Nearest *n, Margin margin, int side, bool mutual, PairList *pairs,
                      Error *error) {
    for (int32_t row = 0; row < n->sides[side].rows; row++) {
        const Neighbour pick = margin_pick(n, margin, side, row);
        if (pick.row < 0 || (mutual && margin_pick(n, margin, !side, pick.row).row != row))
            continue;
        ScoredPair pair = {.rows = {row, row}};
        pair.rows[!side] = pick.row;
        pair.score = score_of(n, margin, &pair, pick.cosine);
        if (!pair_list_add(pairs, pair, error)) return false;
    }
    return true;
}

static int compare_scores(const void *left, const void *right) {
    const ScoredPair *a = left, *b = right;
    return a->score > b->score ? -1 : a->score < b->score ? 1 : pair_compare_rows(a, b);
}

static bool drop_reused(const Nearest *n, PairList *pairs, Error *error) {
    bool *used_sources = allocate((size_t)(n->sides[0].rows + n->sides[1].rows), 1, error);
    if (!used_sources) return false;
    bool *used_targets = used_sources + n->sides[0].rows;
    size_t kept = 0;
    for (size_t i = 0; i < pair_list_count(pairs); i++) {
        const ScoredPair pair = *pair_list_at(pairs, i);
        if (used_sources[pair.rows[0]] || used_targets[pair.rows[1]]) continue;
        used_sources[pair.rows[0]] = used_targets[pair.rows[1]] = true;
        *pair_list_at(pairs, kept++) = pair;
    }
    pair_list_truncate(pairs, kept);
    free(used_sources);
    return true;
}

bool retrieve_pairs(const Nearest *n, Margin margin, Retrieval retrieval, PairList *pairs,
                    Error *error) {
    if (!add_picks(n, margin, 0, retrieval == RETRIEVAL_INTERSECTION, pairs, error) ||
        (retrieval == RETRIEVAL_MAX && !add_picks(n, margin, 1, false, pairs, error)))
        return false;
    if (pair_list_count(pairs) > 0)
        qsort(pair_list_at(pairs, 0), pair_list_count(pairs), sizeof(ScoredPair), compare_scores);
    return retrieval != RETRIEVAL_MAX || drop_reused(n, pairs, error);
}

void score_pairs(const Nearest *n, Margin margin, const Vectors sets[SIDES],
                 const PairList *pairs) {
    for (size_t i = 0; i < pair_list_count(pairs); i++) {
        ScoredPair *pair = pair_list_at(pairs, i);
        const double cosine = vector_dot(vector_at(&sets[0], pair->rows[0]),
                                         vector_at(&sets[1], pair->rows[1]), sets[0].width);
        pair->score = score_of(n, margin, pair, cosine);
    }
}
