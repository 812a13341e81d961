/* Feeds sinks from metrics.jsonl, so that nothing a sink does can hold up the senders. */
#pragma once

#include "logger/sink.h"

#include <pthread.h>

enum { MAX_SINKS = 8 };

/* How a sink has fared. */
typedef struct {
    bool failed; /* and has not been opened since */
    int count;
    double due; /* when to open it again; infinite for never */
    bool last_try;
    Error error;
} Failures;

/* Starts as {0}, and is then given its sinks. */
typedef struct {
    const Run *run;
    const Sink *sinks[MAX_SINKS];
    Failures failures[MAX_SINKS];
    size_t count;
    _Atomic int64_t written; /* how much of the journal is safe on disk */
    pthread_t thread;
    bool started;
} Relay;

void relay_add(Relay *relay, const Sink *sink);

/* Checks the sinks, and then follows the journal in a thread, until the run has a deadline and the
 * sinks have had everything or it has passed. A sink that fails starts again from the first record,
 * after ever longer waits and once more at the end. The others go on. */
bool relay_start(Relay *relay, const Run *run, int64_t written, Error *error);
void relay_join(Relay *relay);

/* Once they are joined, fails if a sink lacks a record. Where several do, it prints the others. */
bool relay_check(const Relay *relays, size_t count, Error *error);

/* Gives the sinks the journal as it is now. Fails with the first of them that did. */
bool relay_once(Relay *relay, const Run *run, Error *error);
