/* The trainer's own steps on made-up tokens, with no sockets or files. */
#pragma once

#include "trainer/step.h"

typedef struct {
    GptShape shape; /* its context is the length of a sample */
    int64_t batch, steps;
    int64_t untimed; /* steps at the start; at least 2 */
} Rehearsal;

typedef struct {
    float losses[32]; /* of the first steps */
    double tokens_per_s;
    size_t bytes;
    int64_t parameters;
} Outcome;

bool rehearse(Device *device, const Rehearsal *rehearsal, Outcome *outcome, Error *error);

/* The device memory that it would take; SIZE_MAX on failure. */
size_t rehearsal_bytes(Device *device, const Rehearsal *rehearsal);
