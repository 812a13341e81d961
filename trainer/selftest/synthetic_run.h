/* The trainer's own steps on made-up tokens, with no sockets or files. */
#pragma once

#include "trainer/selftest/benchmarks.h"

typedef struct {
    Workload workload;
    int64_t steps;   /* at least these, the untimed among them */
    int64_t untimed; /* steps at the start; for a timing, at least 1 and fewer than `steps` */
    double seconds;  /* it goes on until the timed steps have taken so long */
} Rehearsal;

typedef struct {
    float losses[32]; /* of the first steps */
    float last_loss;
    int64_t timed, tokens; /* steps, and their tokens */
    double seconds;        /* that those took */
    size_t bytes;
    int64_t parameters;
} Outcome;

bool rehearse(Device *device, const Rehearsal *rehearsal, Outcome *outcome, Error *error);

/* Halves the batch until the device has the memory for it. Fails if it has for none. */
bool rehearsal_fit(Device *device, Rehearsal *rehearsal, Error *error);
