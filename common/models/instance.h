/* A GPT with all the device memory that one process needs for it. */
#pragma once

#include "common/models/gpt.h"

typedef struct {
    /* What it is for.  With no training sequences, it does not train. */
    int64_t train_sequences, seq_len;
    bool recompute, score, generate;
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
