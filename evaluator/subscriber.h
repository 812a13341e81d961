/* The evaluator's side of the weights channel; trainer/checkpoint/publisher.h is the other. Models
 * arrive over the socket, never from the run's folder, and each request for the next carries the
 * score of the last. The caller opens and closes the link. */
#pragma once

#include "common/base/number.h"
#include "common/checkpoint/model_files.h"
#include "common/metrics/metrics.h"
#include "common/net/link.h"
#include "common/run/eval_tasks.h"

typedef struct {
    int64_t step;
    uint64_t weights;
    Tasks tasks; /* to do */

    bool rescore;   /* its step has had its record, under other settings */
    double written; /* when the trainer saved it, on this process's clock */
    ModelFiles model;
    Buffer files[MODEL_FILES], *shards; /* what the model's point into */
} ReceivedModel;

typedef struct {
    int64_t step; /* -1 before the first */
    uint64_t weights, basis;
    Tasks tasks; /* that were done */
    double value;
} Score;

typedef struct {
    Link link;
    Label name;
    Tasks tasks; /* that this evaluator can do */
    Score last;
    Metrics *metrics; /* a remote role's, whose spool the logger cannot read; else NULL */
    double timeout;   /* seconds that a chunk may take before it is asked for again */
} Subscriber;

/* Reports the last score, and waits for a whole model whose checksums hold. Fails with STOPPED when
 * asked to stop. Free `received` either way. */
bool subscriber_next(Subscriber *subscriber, ReceivedModel *received, Error *error);
void received_model_free(ReceivedModel *received);

/* Once they have been read. The rest of the model stays. */
void received_model_free_weights(ReceivedModel *received);
