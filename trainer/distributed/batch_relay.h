/* Micro-batches from the first rank to one that no loader reaches, by MPI. */
#pragma once

#include "common/data/formats/masking.h"
#include "trainer/distributed/mpi/communicator.h"

void relay_send(const Communicator *comm, int to, const SampleBuffers *samples);

/* Into empty buffers. */
bool relay_receive(const Communicator *comm, SampleBuffers *samples, Error *error);
