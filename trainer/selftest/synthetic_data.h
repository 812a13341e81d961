/* Made-up batches for a workload, each a pure function of its step. */
#pragma once

#include "trainer/selftest/benchmarks.h"

/* Of a sentence's tokens, as in pipelines/mexma.yaml. */
#define MASK_SHARE 0.4

typedef struct {
    const Workload *workload;
    int32_t *lengths, *tokens, *masked, *labels;
} Inventor;

/* Closing is safe after a failure, and on {0}. */
bool inventor_open(Inventor *inventor, const Workload *workload, Error *error);
void inventor_close(Inventor *inventor);

/* The samples last until the next call. */
Samples invent_batch(Inventor *inventor, int64_t step);

/* What a step trains on: for pairs, the tokens of both sides, once. */
int64_t invented_tokens(const Workload *workload, int64_t step);

/* What a model must be planned for, to train on these batches. */
Purpose invented_purpose(const Workload *workload);
