/* One rank's device and the model on it. The first rank's is driven by loop.c, and each other
 * rank's by follower.c. A Worker owns all but the process group and the prefetcher. */
#pragma once

#include "common/checkpoint/model_files.h"
#include "common/run/role.h"
#include "trainer/batch_prefetcher.h"
#include "trainer/checkpoint/shard_writer.h"
#include "trainer/distributed/process_group.h"
#include "trainer/optimizer_step.h"

typedef struct {
    const Role *role;
    ProcessGroup *group;
    Device *device;
    ModelFiles setup; /* config.json and the tokenizer, which every checkpoint copies */
    ModelFiles teacher;
    Model model;
    Stepper stepper;
    GradSync *grad_sync;    /* NULL with one rank */
    Samples *batches;       /* [train.accumulate]: the caller fills them for each step */
    Prefetcher *prefetcher; /* to be kept busy between micro-batches */
    ShardWriter *shard_writer;
    int64_t passes; /* begun in this step */
} Worker;

/* With weights of zero, and no stepper yet. Closing is safe after a failure, on {0}, and twice. */
bool worker_open(Worker *worker, const Role *role, ProcessGroup *group, Error *error);
void worker_close(Worker *worker);

/* If every rank is `ready`, connects them and brings all to the first one's state and
 * `progress`. Each then reads its moments from that step's checkpoint. */
bool worker_sync_ranks(Worker *worker, bool ready, Progress *progress, Error *error);

/* Has the objective run the step's micro-batches. Afterwards the gradient is that of all ranks. A
 * lone trainer that is asked to stop abandons the step, and fails with STOPPED. */
bool worker_compute_gradient(Worker *worker, const StepCommand *command, Error *error);

/* Clips that gradient and updates the weights, without waiting for the device. */
void worker_update(Worker *worker, const StepCommand *command);

/* Any other rank's part in a checkpoint that the first has begun, which is told of a failure. */
void worker_follow_save(Worker *worker);

/* Seconds for which the passes and updates so far have stood waiting for collectives. */
double worker_waited(Worker *worker);
