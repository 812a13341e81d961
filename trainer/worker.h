/* A rank's device and what is on it, and all that a rank after the first does. */
#pragma once

#include "common/checkpoint/model_files.h"
#include "common/run/role.h"
#include "trainer/distributed/grad_sync.h"
#include "trainer/distributed/process_group.h"
#include "trainer/optimizer_step.h"

typedef struct {
    Team *team;
    Device *device;
    Model setup;
    Instance model;
    Stepper stepper;
    Exchange *exchange;
} Worker;

/* With weights of zero, and no stepper yet. Closing is safe after a failure, on {0}, and twice. */
bool worker_open(Worker *worker, const Role *role, Team *team, Error *error);
void worker_close(Worker *worker);

/* If every rank is `ready`, connects them and brings all to the first one's state. */
bool worker_muster(Worker *worker, bool ready, Error *error);

/* The index-th of this rank's micro-batches. After the last, the gradient is that of all ranks. */
void worker_accumulate(Worker *worker, const Order *order, int64_t index, const Samples *samples);

/* Takes the first rank's orders until there are no more. */
bool worker_follow(const Role *role, Team *team, Error *error);
