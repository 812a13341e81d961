#include "common/hub/backoff.h"

#include "common/base/process.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RETRIES = 6 };

Backoff backoff_start(double patience) {
    return (Backoff){.deadline = clock_now() + patience};
}

bool backoff_wait(Backoff *b, double asked, Error *error) {
    const double delay = asked >= 0 ? asked : ldexp(0.25, b->failures), until = clock_now() + delay;
    const Error cause = *error;
    if (b->failures++ == RETRIES) return false;
    if (until > b->deadline && asked > 0)
        error_set(error, cause.kind, "%s, and asks for a wait of %.0f s", cause.message, asked);
    if (until > b->deadline) return false;
    if (delay >= 1) say("Trying again in %.0f s, since %s", delay, cause.message);
    for (double left; (left = until - clock_now()) > 0; clock_sleep(fmin(left, PULSE)))
        if (!stop_check(error)) return false;
    return true;
}

/* As in "resolvers";r=0;t=55, of which a header may list several. */
double rate_limit_reset(const char *value) {
    double reset = -1;
    for (long remaining = -1, seconds = -1; *value;) {
        value += strspn(value, "; \t");
        if (strncmp(value, "r=", 2) == 0) remaining = strtol(value + 2, NULL, 10);
        if (strncmp(value, "t=", 2) == 0) seconds = strtol(value + 2, NULL, 10);
        /* The seconds are rounded down. */
        if (remaining == 0 && seconds >= 0) reset = fmax(reset, (double)seconds + 1);
        value += strcspn(value, ";,");
        if (*value != ',') continue;
        remaining = seconds = -1;
        value++;
    }
    return reset;
}
