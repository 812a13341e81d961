/* All that a configuration asks of a model's scores, in a run or in `millrace eval`. */
#pragma once

#include "common/run/dataset.h"
#include "common/run/eval_tasks.h"
#include "evaluator/flores_eval.h"

/* Some samples of a data set. */
typedef struct {
    Dataset *data;
    Selection chosen; /* with a count of 0 there are none */
    PairSet pairs;    /* those, for MEXMA */
} Paper;

/* It points into itself, so it must not be moved. */
typedef struct {
    const Config *config;
    Tasks tasks;
    Dataset train, val;
    Paper validation, training;
    FloresExam flores; /* its `config` is NULL without one */
    uint64_t basis;    /* a hash of what decides the score */
} Exam;

/* Opens only what the tasks need, so `train` only for data.holdout and eval.train_batches. Closing
 * is safe after a failure, and on {0}. */
bool exam_open(Exam *exam, const Config *config, Tasks tasks, const char *train, const char *val,
               Error *error);
void exam_close(Exam *exam);

/* Says what an instance of this model needs for it. */
bool exam_purpose(Exam *exam, const Model *model, Purpose *purpose, Error *error);

/* Adds the metrics. */
bool exam_take(Exam *exam, Tasks tasks, const Model *model, Instance *instance, Pacer *pacer,
               json_t *results, Error *error);

/* The metric by which models are ranked, lower being better; NaN where there is none. */
double exam_score(const json_t *results);
