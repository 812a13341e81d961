/* The ranks that MPI has started, behind libmillrace-mpi.so, so that nothing else links MPI. A
 * failure ends the process. A call waits for as long as it takes, and watchdog.h has its deadline.
 */
#pragma once

#include "kernels/ops.h"

/* MPI's communicators. One thread at a time uses each, and none holds up another. */
typedef enum { COMM_CONTROL, COMM_TENSORS, COMM_CHECKPOINT, COMMS } Comm;

/* A rank's sign of life. */
enum { WAIT_NCCL = COMMS, WAITS };
typedef struct {
    float waited[WAITS]; /* seconds for which it has stood in one call on each Comm, and of NCCL */
    bool gpu_late;       /* its GPU has yet to come to that last */
    bool connecting;     /* NCCL is connecting the GPUs in it */
    bool last;           /* it calls nothing more */
} Heartbeat;

typedef struct {
    int rank, ranks;
    int local_rank, local_ranks; /* among those on this machine */
    int nodes;

    void (*send)(Comm comm, int to, const void *data, size_t bytes);
    void (*receive)(Comm comm, int from, void *data, size_t bytes);

    /* Every rank calls these, in the same order on each Comm. They work in place. */
    void (*broadcast)(Comm comm, int from, void *data, size_t bytes);
    /* Rank r's share lies at r x bytes_per_rank. */
    void (*all_gather)(Comm comm, void *data, size_t bytes_per_rank);
    int (*allreduce_min)(Comm comm, int value);

    /* These are on COMM_TENSORS. Sums are made in the order of the ranks, so their bits depend
     * neither on the owner nor on the network. */
    void (*sum)(double *values, int64_t count); /* of up to STEP_SUMS */
    /* Each slice's owner gets the sum of all ranks' values. */
    void (*reduce_slices)(float *values, const Slice *slices, int64_t count);
    /* Every rank gets each slice from its owner. */
    void (*gather_slices)(void *values, size_t element_size, const Slice *slices, int64_t count);

    /* These are for one thread, and never wait for a rank. Posting fails while the last heartbeat
     * to that rank has yet to leave, and taking fails if none has come. */
    bool (*post_heartbeat)(int to, const Heartbeat *heartbeat);
    bool (*take_heartbeat)(int *from, Heartbeat *heartbeat);
    /* Counts up as each wait begins and as it ends, so it is odd during one. */
    uint64_t (*wait_count)(Comm comm);

    void (*close)(void);
} Communicator;

/* The library's one symbol. NULL unless `build` is its MILLRACE_VERSION, and MPI allows threads. */
typedef const Communicator *CommunicatorOpen(const char *build);
CommunicatorOpen millrace_communicator_open;
