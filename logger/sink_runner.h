/* Feeds sinks from metrics.jsonl, so that nothing a sink does can hold up the senders. A
 * runner is one thread and its sinks. It borrows the Run, and must not move once started. */
#pragma once

#include "common/base/thread.h"
#include "logger/sink.h"

enum { MAX_SINKS = 8 };

/* One sink's failures. */
typedef struct {
    bool failed; /* and has not been opened since */
    int count;
    double due; /* when to open it again; infinite for never */
    bool last_try;
    Error error;
} SinkFailures;

/* Starts as {0}, and is then given its sinks. */
typedef struct {
    const Run *run;
    const Sink *sinks[MAX_SINKS];
    SinkFailures failures[MAX_SINKS];
    size_t count;
    _Atomic int64_t written; /* how much of the journal is safe on disk */
    Thread thread;
} SinkRunner;

void sink_runner_add(SinkRunner *runner, const Sink *sink);

/* Checks the sinks, and then follows the journal in a thread, until the run has a deadline and the
 * sinks have had everything or it has passed. A sink that fails starts again from the first record,
 * after ever longer waits and once more at the end. The others go on. */
bool sink_runner_start(SinkRunner *runner, const Run *run, int64_t written, Error *error);
void sink_runner_join(SinkRunner *runner);

/* Once they are joined, fails if a sink lacks a record. Any further failures are printed. */
bool sink_runner_check(const SinkRunner *runners, size_t count, Error *error);

/* Gives the sinks the journal as it is now. Fails with the first of them that did. */
bool sink_runner_once(SinkRunner *runner, const Run *run, Error *error);
