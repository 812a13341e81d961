/* A GPT with all the device memory that one process needs for it. */
#pragma once

#include "common/models/gpt.h"

typedef struct {
    /* What it is for. A count of 0 leaves that part out. */
    int64_t train_sequences, score_sequences, seq_len;
    bool generate;
} Purpose;

typedef struct {
    Gpt gpt;
    Arena arena;
    GptPass train, score, generate;
    float *first_moments, *second_moments;
    StepState *state;
} Instance;

/* Leaves the size in `arena.used`, and allocates nothing on the device. Destroying is safe after a
 * failure, and on {0}. */
bool instance_measure(Instance *instance, Device *device, const GptShape *shape,
                      const Purpose *purpose, Error *error);

/* The weights start as zeros. */
bool instance_create(Instance *instance, Device *device, const GptShape *shape,
                     const Purpose *purpose, Error *error);
void instance_destroy(Instance *instance);

/* How many windows an evaluator scores at once: enough rows for fast products, and no more. */
static inline int64_t score_sequences(int64_t seq_len) {
    return seq_len < 768 ? 768 / seq_len : 1;
}
