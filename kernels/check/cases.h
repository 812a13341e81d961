#pragma once

#include "kernels/check/case_run.h"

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

/* What the start-up check runs for the fast kernel of a PLAIN_ bit; ended by {0}. */
const Case *startup_cases(unsigned kernel);
