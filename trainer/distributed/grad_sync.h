/* Adding up a step's gradient and loss over the ranks: by NCCL on GPUs, and otherwise by MPI on a
 * thread of its own. The gradient goes in buckets, each as soon as the backward pass has left it.
 */
#pragma once

#include "common/models/model.h"
#include "trainer/distributed/mpi/communicator.h"

typedef struct Exchange Exchange;

/* Every rank calls each of these, in the same order. With one rank there is no exchange, and all
 * but the first accept NULL. */
Exchange *exchange_open(const World *world, Instance *model, Error *error);
void exchange_close(Exchange *exchange);

/* Gives every rank the first one's weights, moments and state. */
bool exchange_share(Exchange *exchange, Error *error);

/* Before the step's last micro-batch. */
void exchange_begin(Exchange *exchange);

/* After it. What the device is asked from now on sees the sums. */
void exchange_end(Exchange *exchange);
