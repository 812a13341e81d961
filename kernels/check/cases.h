#pragma once

#include "kernels/check/trial.h"

/* Each kind of case reads the sizes and options in its own way; kinds.h says how. */
typedef struct Case {
    const char *name;
    void (*run)(Trial *trial, const struct Case *self);
    int64_t sizes[3];
    unsigned options;

    int32_t lengths[8]; /* of packed sequences, ended by 0 */
} Case;

extern const Case check_cases[];
extern const int check_case_count;

/* For the start-up check; ended by {0}. */
extern const Case attention_cases[], product_cases[];
