/* The models and batches that are timed, by name. */
#pragma once

#include "common/models/model.h"

typedef struct {
    const char *name, *title;
    Shape shape;
    int64_t batch;   /* samples of text, or pairs */
    int64_t seq_len; /* of a sample, or at most of a sentence */
    double lr;
    bool small; /* enough for the CUDA emulator */
} Workload;

#define WORKLOAD_NAMES "gpt2, baby or mexma"

bool workload_named(const char *name, bool small, Workload *workload, Error *error);
