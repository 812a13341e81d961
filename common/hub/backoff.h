/* When to repeat a request, and when to give up. */
#pragma once

#include "common/base/error.h"

typedef struct {
    double deadline; /* on clock_now */
    int failures;
} Backoff;

Backoff backoff_start(double patience);

/* Counts a failure, and sleeps for the seconds that the server asked for, or with -1 for twice as
 * long as last time. False where no try is left, or the next would pass the deadline. `error` holds
 * the failure, and is added to. */
bool backoff_wait(Backoff *backoff, double asked, Error *error);

/* The seconds until a RateLimit header's used-up quota is renewed, or -1. */
double rate_limit_reset(const char *value);
