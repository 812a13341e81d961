/* All-reduces a step's gradient and loss over the ranks: by NCCL on GPUs, and otherwise by MPI on a
 * thread of its own. The gradient goes in buckets, each as soon as the backward pass has finished
 * it. It borrows the communicator and the model. */
#pragma once

#include "common/models/model.h"
#include "trainer/distributed/mpi/communicator.h"

typedef struct GradSync GradSync;

/* Every rank calls each of these, in the same order. With one rank there is no GradSync, and all
 * but the first function accept NULL. */
GradSync *grad_sync_open(const Communicator *comm, Model *model, Error *error);
void grad_sync_close(GradSync *sync);

/* Gives every rank the first one's weights, moments and state. */
bool grad_sync_broadcast(GradSync *sync, Error *error);

/* Before the step's last micro-batch. */
void grad_sync_begin(GradSync *sync);

/* After it. What the device is asked from now on sees the sums. */
void grad_sync_end(GradSync *sync);

/* Before a step's first backward pass: fills in the other ranks' shares of some device memory. */
void grad_sync_all_gather(GradSync *sync, void *memory, size_t bytes_per_rank);
