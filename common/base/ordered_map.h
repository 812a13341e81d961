/* A stream of jobs on all cores, in bounded memory, with results in the order of the input. Each
 * thread reads a job, works on it beside the others, and writes it when its turn has come. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>

typedef struct {
    void *context;
    size_t job_size; /* each thread's job starts as zeros, and is used again and again */
    int threads;     /* 0 for one per processor */

    /* `read` and `write` each run on one thread at a time. `read` sets `last` with the final job.
     */
    bool (*read)(void *context, void *job, bool *last, Error *error);
    bool (*work)(const void *context, void *job, Error *error);
    bool (*write)(void *context, void *job, Error *error);
    void (*release)(void *job);
} Crew;

/* Fails with the error that comes first in the input. */
bool crew_run(const Crew *crew, Error *error);
