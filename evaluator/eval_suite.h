/* All the scores that the settings ask of a model, in a run or in `millrace eval`.
 *
 * What is measured follows from the objective's data format: text_eval.c and pair_eval.c each fill
 * an Evaluation, and take the losses themselves from the objective. A suite owns its open data and
 * borrows the config. It points into itself, so it must not be moved. Closing is safe after a
 * failure, and on {0}. Scoring fails with STOPPED when the process is asked to stop. */
#pragma once

#include "common/data/formats/data_format.h"
#include "common/run/choice_sets.h"
#include "common/run/eval_tasks.h"
#include "evaluator/flores_eval.h"

/* Some samples of a data set. */
typedef struct {
    Dataset *data; /* NULL where there are none */
    Selection chosen;
    PairSet pairs; /* those samples in memory, if they are pairs */
} EvalSet;

typedef struct {
    const Config *config;
    Tasks tasks;
    Dataset train, val;
    EvalSet validation, training;
    FloresEval flores;  /* its `config` is NULL without one */
    ChoiceSets choices; /* read with the first model, for its tokenizer */
    uint64_t basis;     /* a hash of what decides the score; only scores with equal ones compare */
} EvalSuite;

/* One model under evaluation. */
typedef struct {
    const ModelFiles *stored;
    Model *model;
    Tasks tasks; /* to do now */
    EvalProgress *progress;
    json_t *results; /* gets the metrics */
    Buffer *picks;   /* gets a line of JSON for each multiple-choice question; or NULL */
    bool mines;      /* held-out pairs are also scored by mining among them */
} EvalRun;

/* The part that depends on the data format. The first two may be NULL. */
typedef struct {
    bool (*open)(EvalSuite *suite, Error *error);
    bool (*plan)(EvalSuite *suite, const ModelFiles *stored, Workload *workload, Error *error);
    bool (*run)(EvalSuite *suite, const EvalRun *run, Error *error);
} Evaluation;

extern const Evaluation text_evaluation, pair_evaluation;

/* Opens only what the tasks need, so `train` only for data.holdout and eval.train_batches. */
bool eval_suite_open(EvalSuite *suite, const Config *config, Tasks tasks, const char *train,
                     const char *val, Error *error);
void eval_suite_close(EvalSuite *suite);

/* Says what this model must be created for, and fails if the data does not suit it. */
bool eval_suite_plan(EvalSuite *suite, const ModelFiles *stored, Workload *workload, Error *error);

bool eval_suite_run(EvalSuite *suite, const EvalRun *run, Error *error);

/* The metric by which models are ranked, lower being better; NaN where there is none. */
double eval_suite_score(const json_t *results);

/* The samples in eval.batches or eval.train_batches. */
static inline int64_t samples_in(const Config *config, int64_t batches) {
    return batches == AUTO ? INT64_MAX : batches * config_eval_batch(config);
}
