/* xSIM: how often a sentence's best match in the other language is not its translation. */
#pragma once

#include "common/base/json.h"
#include "common/base/rows.h"
#include "common/config/config.h"
#include "evaluator/margin_search.h"

typedef struct {
    int64_t errors, total;
    json_t *types; /* under xSIM++, the errors of each kind; the caller's to release */
} Xsim;

/* Query i's translation is candidate i, and there may be more candidates. It borrows the vectors.
 */
typedef struct {
    const Vectors *queries, *candidates;
    int64_t *rows; /* the candidate that each query picked, or -1 */
} XsimPicks;

/* Normalises the vectors, and fills `rows`. Freeing is safe after a failure. */
bool xsim_search(const Search *search, XsimPicks *picks, Error *error);
void xsim_picks_free(XsimPicks *picks);

/* Given the candidates' `texts`, a pick with the same text is no error. Given `alterations` too,
 * errors are told apart as xSIM++ does. */
bool xsim_score(const XsimPicks *picks, const Rows *texts, json_t *alterations, Xsim *result,
                Error *error);

/* Searches, and then scores. */
bool xsim_count(const Search *search, const Vectors *queries, const Vectors *candidates,
                const Rows *texts, json_t *alterations, Xsim *result, Error *error);

/* In percent. */
static inline double xsim_rate(const Xsim *x) {
    return 100 * (double)x->errors / (double)x->total;
}

Search search_of(const Config *config);

static inline bool searches_backward(const Config *config) {
    return strcmp(config->eval.direction, "trg_to_src") == 0;
}

static inline bool compares_text(const Config *config) {
    return strcmp(config->eval.compare, "text") == 0;
}
