/* run.json: what the checks before a run found out, so that its processes need not. */
#pragma once

#include "common/base/number.h"
#include "common/checkpoint/checkpoint.h"
#include "common/config/config.h"

#define PLAN_FILE "run.json"
#define PIPELINE_FILE "pipeline.yaml"
/* The model's configuration and tokenizer, which every checkpoint copies. */
#define SETUP_FOLDER "setup"

typedef struct {
    Label id;        /* random, and kept for the run's whole life */
    Path train, val; /* token files; `val` may be empty */
    Path sockets;
    int64_t samples;      /* in an epoch */
    uint64_t fingerprint; /* of the training tokens, as a loader must find it */
    Origin origin;
    bool on_gpu;           /* the trainer was planned for one, and must not settle for the CPU */
    bool async;            /* whether checkpoints are written from a copy */
    int64_t planned_bytes; /* by the trainer and the evaluator together */
} Plan;

bool plan_write(const Plan *plan, const char *run_folder, Error *error);
bool plan_read(Plan *plan, const char *run_folder, Error *error);

/* Covers everything that decides which tokens a draw yields. */
uint64_t sampling_fingerprint(uint64_t tokens, const Config *config);

/* The micro-batches that a trainer holds or has asked for: this step, the next, and enough more to
 * keep every loader busy. */
static inline int64_t feed_window(const Config *config) {
    return 2 * config->train.accumulate + 2 * config->run.loaders + 4;
}
