/* Reads multiple-choice questions, as JSON or Parquet records:
 *
 *     {"query": "...", "choices": ["...", "..."], "gold": 0}
 *
 * Faulty input is BAD_INPUT, with its file and line. */
#pragma once

#include "common/base/rows.h"
#include "common/data/readers/input_files.h"

/* It lasts for one visit. */
typedef struct {
    Bytes query;
    const Rows *choices; /* at least two */
    size_t gold;         /* the right one, from 0 */
} Question;

typedef bool QuestionVisit(void *context, const Question *question, Error *error);

bool questions_read(const Input *input, QuestionVisit *visit, void *context, Error *error);
