/* Runs collectives on device memory beside the passes, in the order given: by NCCL on GPUs, and
 * otherwise by MPI on a thread of its own. It borrows the communicator and the device.
 *
 * Every rank submits the same collectives in the same order, and awaits the last before closing. */
#pragma once

#include "common/base/error.h"
#include "trainer/distributed/mpi/communicator.h"

typedef struct CollectiveQueue CollectiveQueue;

/* The function of that name in a Communicator. A broadcast is from rank 0. */
typedef enum { REDUCE_SLICES, GATHER_SLICES, SUM_DOUBLES, ALL_GATHER, BROADCAST } CollectiveKind;

typedef struct {
    CollectiveKind kind;
    void *values;
    size_t bytes; /* of an element of the slices, of a rank's share, or of a broadcast */
    const Slice *slices;
    int64_t count; /* of the slices, or of the doubles */
} Collective;

/* Up to `capacity` collectives may be submitted before the first of them is awaited. */
CollectiveQueue *collective_queue_open(const Communicator *comm, Device *device, int64_t capacity,
                                       Error *error);
void collective_queue_close(CollectiveQueue *queue);

/* It sees what the device has been asked so far. Returns its number, which counts from 1. */
int64_t collective_submit(CollectiveQueue *queue, Collective collective);

/* What the device is asked from now on sees the results up to that number; or of all. */
void collective_await(CollectiveQueue *queue, int64_t number);
void collective_await_all(CollectiveQueue *queue);

/* Call it as a step begins. */
void collective_queue_next_step(CollectiveQueue *queue);

/* Seconds for which the device has stood waiting; on a GPU, less the last two steps. */
double collective_queue_waited(const CollectiveQueue *queue);
