/* The evaluator's side of the weights channel. Models arrive over the socket, never from the run's
 * folder, and each request for the next carries the score of the last. */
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

    bool again;     /* its step has had its record, under other settings */
    double written; /* when the trainer saved it, on this process's clock */
    Model model;
    Buffer files[MODEL_FILES]; /* what the model's files point into */
} Delivery;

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
    Metrics *metrics; /* a guest's, whose spool the logger cannot read; else NULL */
    double patience;  /* seconds that a chunk may take before it is asked for again */
} Subscription;

/* Reports the last score, and waits for a whole model whose checksums hold. Fails with STOPPED when
 * asked to stop. Free the delivery either way. */
bool subscription_next(Subscription *subscription, Delivery *delivery, Error *error);
void delivery_free(Delivery *delivery);
