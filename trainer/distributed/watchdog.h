/* The deadline of every collective. A thread in each rank exchanges heartbeats with all the others.
 * It reports a rank that falls silent, or a wait in which all stand, and then kills its process. So
 * a rank that is cut off ends by itself. There is one to a process. */
#pragma once

#include "common/base/error.h"
#include "trainer/distributed/mpi/communicator.h"

/* Before MPI starts, which it gives a deadline too. With a `hang_timeout` of 0 there are none. */
bool watchdog_start(int64_t hang_timeout, int64_t wait_timeout, Error *error);

/* Once it has started. */
void watchdog_watch(const Communicator *comm);

/* Before the GPU joins. From then on NCCL's collectives have the deadline too, and its errors are
 * read. */
void watchdog_watch_gpu(const Collectives *nccl);

/* Reports an error that the other ranks know nothing of, and waits to be killed with them. Closing
 * anything could wait for them instead. */
_Noreturn void watchdog_fail(const Error *error);

/* Waits until every rank has called this. The watchdog is then done with the communicator, and the
 * process has some seconds left to end. */
void watchdog_leave(void);
