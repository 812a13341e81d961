/* Scoring each language of FLORES-200 against English. */
#pragma once

#include "common/config/config.h"
#include "evaluator/pair_metrics.h"

typedef struct {
    const Config *config;
    Buffer languages;
    Rows english;        /* then xSIM++'s altered sentences */
    int64_t lines;       /* without those */
    json_t *alterations; /* or NULL */
} FloresExam;

/* Closing is safe after a failure, and on {0}. */
bool flores_exam_open(FloresExam *exam, const Config *config, Error *error);
void flores_exam_close(FloresExam *exam);

/* The sentences that flores_exam_take embeds. */
int64_t flores_exam_size(const FloresExam *exam);

/* Fills the set with pairs of the dev split, about `most` of them. */
bool flores_exam_pairs(const FloresExam *exam, const Tokenizer *tokenizer, int64_t most,
                       PairSet *set, Error *error);

/* Adds xsim/LANGUAGE and xsim/average. */
bool flores_exam_take(const FloresExam *exam, const Embedding *embedding, json_t *results,
                      Error *error);
