/* xSIM on FLORES-200: each language against English. It keeps the English sentences, reads each
 * other language when its turn comes, and borrows the config. A missing or changed file is
 * BAD_INPUT. */
#pragma once

#include "common/config/config.h"
#include "evaluator/pair_metrics.h"

typedef struct {
    const char *edition;
    const Config *config;
    Buffer languages;
    Rows english;        /* then xSIM++'s altered sentences */
    int64_t lines;       /* without those */
    json_t *alterations; /* or NULL */
} FloresEval;

/* Closing is safe after a failure, and on {0}. */
bool flores_eval_open(FloresEval *flores, const Config *config, Error *error);
void flores_eval_close(FloresEval *flores);

/* The sentences that flores_eval_run embeds. */
int64_t flores_eval_size(const FloresEval *flores);

/* Fills the set with pairs of the dev split, about `most` of them, with the run's prompts. */
bool flores_eval_pairs(const FloresEval *flores, const ModelFiles *model, int64_t most,
                       PairSet *set, Error *error);

/* Adds xsim/LANGUAGE and xsim/average, and if asked mistakes/flores. */
bool flores_eval_run(const FloresEval *flores, const Embedder *embedder, bool with_mistakes,
                     json_t *results, Error *error);
