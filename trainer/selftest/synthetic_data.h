/* Made-up batches for a benchmark, each a pure function of its step. */
#pragma once

#include "trainer/selftest/benchmarks.h"

/* Of a sentence's tokens, as in pipelines/mexma.yaml. */
#define MASK_SHARE 0.4

typedef struct {
    const Benchmark *benchmark;
    int32_t *lengths, *tokens, *masked, *labels;
} SyntheticData;

/* Closing is safe after a failure, and on {0}. */
bool synthetic_data_open(SyntheticData *data, const Benchmark *benchmark, Error *error);
void synthetic_data_close(SyntheticData *data);

/* The samples last until the next call. */
Samples synthetic_batch(SyntheticData *data, int64_t step);

/* What a step trains on: for pairs, the tokens of both sides, once. */
int64_t synthetic_tokens(const Benchmark *benchmark, int64_t step);

/* What a model must be planned for, to train on these batches. */
Workload synthetic_workload(const Benchmark *benchmark);
