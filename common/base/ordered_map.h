/* A parallel map over a stream of jobs, in bounded memory. Each thread reads a job, works on it in
 * parallel with the others, and writes it in the order of the input. `read` and `write` each run on
 * one thread at a time; `work` runs on all at once. */
#pragma once

#include "common/base/error.h"

typedef struct {
    void *context;
    size_t job_size; /* each thread has one job, which starts as zeros and is reused */
    int threads;     /* 0 for one per processor */

    bool (*read)(void *context, void *job, bool *last, Error *error); /* sets `last` at the end */
    bool (*work)(const void *context, void *job, Error *error);
    bool (*write)(void *context, void *job, Error *error);
    void (*release)(void *job); /* frees what a job holds */
} OrderedMap;

/* Fails with the error that comes first in the input. */
bool ordered_map_run(const OrderedMap *map, Error *error);
