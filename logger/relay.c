#include "logger/relay.h"

#include "common/base/process.h"
#include "common/base/text.h"
#include "common/metrics/ledger.h"
#include "logger/lines.h"
#include "logger/tally.h"

#include <math.h>

/* Seconds between flushes. */
static const double beat = 1;

typedef struct {
    const Relay *relay;
    void *states[MAX_SINKS]; /* NULL once closed */
    size_t open;
    Lines journal;
    bool failed;
    Error first;
} Pass;

static void close_sink(Pass *p, size_t i) {
    if (!p->states[i]) return;
    p->relay->sinks[i]->close(p->states[i]);
    free(p->states[i]);
    p->states[i] = NULL;
    p->open--;
}

static void give_up(Pass *p, size_t i, Error *error) {
    const Run *run = p->relay->run;
    const Sink *sink = p->relay->sinks[i];
    close_sink(p, i);
    error_prefix(error, "%s", sink->name);
    if (!p->failed) p->first = *error;
    p->failed = true;
    if (!run->console) return;
    Buffer folder = {0};
    text_append_shell_word(&folder, path_short(run->config->run.dir));
    console_say(run->console, "warning: %s. No record is lost; to catch up: millrace %s %s",
                error->message, sink->remedy, buffer_text(&folder));
    buffer_free(&folder);
}

static void begin(Pass *p, const Relay *relay) {
    *p = (Pass){relay};
    lines_open(&p->journal, path_join(relay->run->folder, METRICS_FILE).text);
    for (size_t i = 0; i < relay->count; i++) {
        Error error;
        p->states[i] = calloc(1, relay->sinks[i]->size);
        p->open += p->states[i] != NULL;
        if (!(p->states[i] ? relay->sinks[i]->open(p->states[i], relay->run, &error)
                           : FAIL_MEMORY(&error)))
            give_up(p, i, &error);
    }
}

/* True once it has passed on every record before `limit`; false when the time is up first. */
static bool feed(Pass *p, int64_t limit, double until) {
    for (json_t *row; p->open > 0 && (row = lines_next_row(&p->journal, limit));) {
        Error error;
        for (size_t i = 0; i < p->relay->count; i++)
            if (p->states[i] && !p->relay->sinks[i]->write(p->states[i], row, &error))
                give_up(p, i, &error);
        json_decref(row);
        if (p->journal.offset < limit && clock_now() >= until) return false;
    }
    return true;
}

static void flush(Pass *p, bool last) {
    Error error;
    for (size_t i = 0; i < p->relay->count; i++)
        if (p->states[i] && !(lines_check(&p->journal, &error) &&
                              p->relay->sinks[i]->flush(p->states[i], last, &error)))
            give_up(p, i, &error);
}

static void end(Pass *p) {
    for (size_t i = 0; i < p->relay->count; i++) close_sink(p, i);
    lines_close(&p->journal);
}

static void *follow(void *argument) {
    const Relay *relay = argument;
    Pass p;
    begin(&p, relay);
    while (p.open > 0) {
        /* In this order: once there is a deadline, nothing more is written. */
        const double deadline = relay->run->deadline;
        const int64_t written = relay->written;
        bool level = feed(&p, written, clock_now() + beat), last = level && isfinite(deadline);
        /* Until then, a flush would replace a fuller file. */
        if (level || p.journal.offset >= relay->inherited) flush(&p, last);
        if (last) break;
        for (size_t i = 0; i < relay->count && clock_now() >= deadline; i++)
            if (p.states[i]) give_up(&p, i, &(Error){FAILURE, "it was still behind at the end"});
        if (level && !isfinite(relay->run->deadline)) run_sleep(relay->run, beat);
    }
    end(&p);
    return NULL;
}

void relay_add(Relay *relay, const Sink *sink) {
    if (relay->count < MAX_SINKS) relay->sinks[relay->count++] = sink;
}

bool relay_start(Relay *relay, const Run *run, int64_t written, Error *error) {
    relay->run = run;
    relay->written = relay->inherited = written;
    if (relay->count == 0) return true;
    relay->started = pthread_create(&relay->thread, NULL, follow, relay) == 0;
    return relay->started || FAIL(error, FAILURE, "cannot start the sinks' thread");
}

void relay_join(Relay *relay) {
    if (relay->started) pthread_join(relay->thread, NULL);
    relay->started = false;
}

bool relay_once(Relay *relay, const Run *run, Error *error) {
    relay->run = run;
    Pass p;
    begin(&p, relay);
    feed(&p, INT64_MAX, INFINITY);
    flush(&p, true);
    end(&p);
    if (p.failed) *error = p.first;
    return !p.failed;
}
