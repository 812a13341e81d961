/* Feeds sinks from metrics.jsonl, so that nothing a sink does can hold up the senders. */
#pragma once

#include "logger/sink.h"

#include <pthread.h>

enum { MAX_SINKS = 8 };

/* Starts as {0}, and is then given its sinks. */
typedef struct {
    const Run *run;
    const Sink *sinks[MAX_SINKS];
    size_t count;
    int64_t inherited;       /* the journal's size at the start */
    _Atomic int64_t written; /* how much of it is safe on disk */
    pthread_t thread;
    bool started;
} Relay;

void relay_add(Relay *relay, const Sink *sink);

/* Follows the journal in a thread, until the run has a deadline and the sinks have had everything
 * or it has passed. A sink that fails is closed with a warning, and the others go on. */
bool relay_start(Relay *relay, const Run *run, int64_t written, Error *error);
void relay_join(Relay *relay);

/* Gives the sinks the journal as it is now. Fails with the first of them that did. */
bool relay_once(Relay *relay, const Run *run, Error *error);
