/* The ranks that MPI has started, behind libmillrace-mpi.so, so that nothing else links MPI. One
 * thread calls it at a time. A failure ends the process, and the launcher then ends the others. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int rank, ranks;
    int local_rank, local_ranks; /* among those on this machine */
    int nodes;

    void (*send)(int to, const void *data, size_t bytes);
    /* The size of a message that waits, or -1; `from` is set to its sender. */
    int64_t (*peek)(int *from);
    void (*receive)(int from, void *data, size_t bytes);

    /* Every rank calls these, in the same order. */
    void (*broadcast)(int from, void *data, size_t bytes);
    void (*sum)(void *values, int64_t count, bool doubles);
    /* In place: rank r's share lies at r x bytes_per_rank. */
    void (*all_gather)(void *data, size_t bytes_per_rank);
    int (*allreduce_min)(int value);
    void (*close)(void);
} Communicator;

/* The library's one symbol. NULL unless `build` is its MILLRACE_VERSION, and MPI allows threads. */
typedef const Communicator *CommunicatorOpen(const char *build);
CommunicatorOpen millrace_communicator_open;
