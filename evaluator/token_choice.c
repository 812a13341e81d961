#include "evaluator/token_choice.h"

#include "common/base/random.h"

#include <math.h>
#include <stdlib.h>

static int likeliest_first(const void *a, const void *b) {
    const Candidate *x = a, *y = b;
    return x->logit != y->logit ? (x->logit < y->logit) - (x->logit > y->logit) : x->id - y->id;
}

/* Brings the k likeliest to the front, in order. Sorting a whole vocabulary for every token is
 * slow, so only those are sorted that beat the k-th so far. */
static void keep_likeliest(Candidate *candidates, int32_t count, int32_t k) {
    qsort(candidates, (size_t)k, sizeof *candidates, likeliest_first);
    for (int32_t i = k, kept = k; i < count; i++) {
        if (candidates[i].logit > candidates[k - 1].logit) candidates[kept++] = candidates[i];
        if (kept - k < k && i < count - 1) continue;
        qsort(candidates, (size_t)kept, sizeof *candidates, likeliest_first);
        kept = k;
    }
}

/* In proportion to its probability, and 1 for the likeliest. */
static double weight_of(const Sampling *s, Candidate candidate, float best) {
    return exp((candidate.logit - best) / s->temperature);
}

static double total_weight(const Sampling *s, const Candidate *candidates, int32_t count,
                           float best) {
    double total = 0;
    for (int32_t i = 0; i < count; i++) total += weight_of(s, candidates[i], best);
    return total;
}

/* Brings the nucleus (Holtzman et al., 2020) to the front, and returns its size. */
static int32_t keep_nucleus(const Sampling *s, Candidate *candidates, int32_t count, float best) {
    const double total = total_weight(s, candidates, count, best);
    /* All the tokens below this weigh too little together to be needed, and are not sorted. */
    const double least = (1 - s->top_p) * total / count;
    int32_t sorted = 0, kept = 0;
    for (int32_t i = 0; i < count; i++)
        if (weight_of(s, candidates[i], best) >= least) candidates[sorted++] = candidates[i];
    qsort(candidates, (size_t)sorted, sizeof *candidates, likeliest_first);
    for (double sum = 0; kept < sorted && sum < s->top_p * total; kept++)
        sum += weight_of(s, candidates[kept], best);
    return kept;
}

int32_t token_choose(const Sampling *s, const float *logits, Candidate *candidates, int32_t count,
                     uint64_t bits) {
    int32_t best = 0;
    for (int32_t id = 0; id < count; id++) {
        candidates[id] = (Candidate){.logit = isnan(logits[id]) ? -INFINITY : logits[id], .id = id};
        if (candidates[id].logit > candidates[best].logit) best = id;
    }
    if (s->temperature == 0) return best;
    if (s->top_k > 0 && s->top_k < count) {
        keep_likeliest(candidates, count, (int32_t)s->top_k);
        count = (int32_t)s->top_k;
    }
    if (s->top_p < 1) count = keep_nucleus(s, candidates, count, logits[best]);
    double left = random_unit(bits) * total_weight(s, candidates, count, logits[best]);
    for (int32_t i = 0; i < count; i++) {
        left -= weight_of(s, candidates[i], logits[best]);
        if (left < 0) return candidates[i].id;
    }
    return best;
}
