/* Keeps the ranks' models equal. Each bucket of the gradient is reduce-scattered as soon as the
 * backward pass has finished it. Sharded, the updated weights are all-gathered during the next
 * forward pass; otherwise the summed gradient is, at once. It borrows the communicator and the
 * model. */
#pragma once

#include "common/models/model.h"
#include "trainer/distributed/mpi/communicator.h"

typedef struct GradSync GradSync;

/* Every rank calls each of these, in the same order. With one rank there is no GradSync, and all
 * but the first function accept NULL. */
GradSync *grad_sync_open(const Communicator *comm, Model *model, Error *error);
void grad_sync_close(GradSync *sync);

/* Gives every rank the weights that the first has loaded, and its StepState. */
bool grad_sync_broadcast(GradSync *sync, Error *error);

/* Before a step's first pass. With `whole_gradient`, every rank will get all of the sum. */
void grad_sync_begin_step(GradSync *sync, bool whole_gradient);

/* Before its first backward pass: fills in the other ranks' shares of some device memory. */
void grad_sync_all_gather(GradSync *sync, void *memory, size_t bytes_per_rank);

/* Before its last backward pass. */
void grad_sync_begin_backward(GradSync *sync);

/* After that. The update that follows sees the sums of the losses, of the gradient's squares, and
 * of the gradient that this rank holds. */
void grad_sync_end_step(GradSync *sync);

/* Between these two calls, outside a step, weights_of gives every tensor whole and in float32. */
void grad_sync_assemble_weights(GradSync *sync);
void grad_sync_release_weights(GradSync *sync);

/* As collective_queue_waited. Any rank may call it alone. */
double grad_sync_waited(const GradSync *sync);
