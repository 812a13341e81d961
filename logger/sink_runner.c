#include "logger/sink_runner.h"

#include "common/base/process.h"
#include "common/base/text.h"
#include "common/metrics/dedup_index.h"
#include "common/metrics/line_reader.h"

#include <math.h>
#include <unistd.h>

/* Seconds between flushes, and at most before a sink that failed is opened again. */
static const double beat = 1, longest_wait = 600;

/* One reading of the journal, for some of a relay's sinks. */
typedef struct {
    Relay *relay;
    void *states[MAX_SINKS]; /* NULL for the others, and once closed */
    int locks[MAX_SINKS];
    size_t open;
    Lines journal;
    int64_t inherited; /* the journal's size at the start */
} Pass;

static void close_sink(Pass *p, size_t i) {
    if (!p->states[i]) return;
    p->relay->sinks[i]->close(p->states[i]);
    free(p->states[i]);
    close(p->locks[i]);
    p->states[i] = NULL;
    p->open--;
}

static void explain(const Relay *relay, size_t i, Error *error) {
    Buffer folder = {0};
    text_append_shell_word(&folder, path_short(relay->run->config->run.dir));
    error_set(error, FAILURE, "%s. No record is lost; to catch up: millrace %s %s",
              relay->failures[i].error.message, relay->sinks[i]->remedy, buffer_text(&folder));
    buffer_free(&folder);
}

static void give_up(Pass *p, size_t i, const Error *error) {
    const Run *run = p->relay->run;
    const Sink *sink = p->relay->sinks[i];
    Failures *f = &p->relay->failures[i];
    close_sink(p, i);
    f->failed = true;
    f->error = *error;
    error_prefix(&f->error, "%s", sink->name);
    f->due = sink->retries || f->last_try ? INFINITY
                                          : clock_now() + fmin(longest_wait, ldexp(beat, f->count));
    /* At the end it is for relay_check to say. */
    if (f->count++ > 0 || !run->console || isfinite(run->deadline)) return;
    Error explained;
    explain(p->relay, i, &explained);
    if (sink->retries)
        console_say(run->console, "warning: %s", explained.message);
    else
        console_say(run->console, "warning: %s; trying again", f->error.message);
}

static bool open_sink(Pass *p, size_t i, Error *error) {
    const Sink *sink = p->relay->sinks[i];
    if (!sink_lock(sink, p->relay->run, &p->locks[i], error)) return false;
    p->states[i] = calloc(1, sink->size);
    if (!p->states[i]) {
        close(p->locks[i]);
        return FAIL_MEMORY(error);
    }
    p->open++;
    return sink->open(p->states[i], p->relay->run, error);
}

static void begin(Pass *p, Relay *relay, size_t first, size_t count) {
    *p = (Pass){.relay = relay, .inherited = relay->written};
    lines_open(&p->journal, path_join(relay->run->folder, METRICS_FILE).text);
    for (size_t i = first; i < first + count; i++) {
        Error error;
        relay->failures[i].failed = false;
        if (!open_sink(p, i, &error)) give_up(p, i, &error);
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

/* Safe on {0}, and more than once. */
static void end(Pass *p) {
    for (size_t i = 0; i < MAX_SINKS; i++) close_sink(p, i);
    lines_close(&p->journal);
}

/* Works for about a beat. False while there are records that it has yet to pass on. */
static bool advance(Pass *p) {
    /* In this order: once there is a deadline, nothing more is written. */
    const double deadline = p->relay->run->deadline;
    const int64_t written = p->relay->written;
    const bool level = feed(p, written, clock_now() + beat), last = level && isfinite(deadline);
    /* Until then, a flush would replace a fuller file. */
    if (level || p->journal.offset >= p->inherited) flush(p, last);
    for (size_t i = 0; !last && i < p->relay->count && clock_now() >= deadline; i++)
        if (p->states[i]) give_up(p, i, &(Error){FAILURE, "it was still behind at the end"});
    if (last) end(p);
    return level;
}

/* Opens a sink that failed once that is due, in a pass of its own. True while it has to wait. */
static bool retry(Relay *relay, size_t i, Pass *own) {
    Failures *f = &relay->failures[i];
    const double deadline = relay->run->deadline;
    if (!f->failed || !isfinite(f->due) || clock_now() >= deadline) return false;
    f->last_try = isfinite(deadline);
    if (!f->last_try && clock_now() < f->due) return true;
    end(own);
    begin(own, relay, i, 1);
    return true;
}

static void *follow(void *argument) {
    Relay *relay = argument;
    const size_t count = relay->count;
    Pass passes[MAX_SINKS + 1] = {0}; /* each sink's own, and then the one that they share */
    begin(&passes[count], relay, 0, count);
    for (bool busy = true; busy;) {
        bool level = true;
        busy = false;
        for (size_t i = 0; i <= count; i++) {
            if (passes[i].open > 0) level &= advance(&passes[i]);
            busy |= passes[i].open > 0;
        }
        for (size_t i = 0; i < count; i++) busy |= retry(relay, i, &passes[i]);
        console_refresh(relay->run->console);
        if (busy && level && !isfinite(relay->run->deadline)) run_sleep(relay->run, beat);
    }
    for (size_t i = 0; i <= count; i++) end(&passes[i]);
    return NULL;
}

void relay_add(Relay *relay, const Sink *sink) {
    if (relay->count < MAX_SINKS) relay->sinks[relay->count++] = sink;
}

static bool check_sinks(Relay *relay, const Run *run, Error *error) {
    relay->run = run;
    for (size_t i = 0; i < relay->count; i++)
        if (relay->sinks[i]->check && !relay->sinks[i]->check(run, error))
            return FAIL_WITHIN(error, "%s", relay->sinks[i]->name);
    return true;
}

bool relay_start(Relay *relay, const Run *run, int64_t written, Error *error) {
    if (!check_sinks(relay, run, error)) return false;
    relay->written = written;
    if (relay->count == 0) return true;
    relay->started = pthread_create(&relay->thread, NULL, follow, relay) == 0;
    return relay->started || FAIL(error, FAILURE, "cannot start the sinks' thread");
}

void relay_join(Relay *relay) {
    if (relay->started) pthread_join(relay->thread, NULL);
    relay->started = false;
}

bool relay_check(const Relay *relays, size_t count, Error *error) {
    bool ok = true;
    for (const Relay *relay = relays; relay < relays + count; relay++)
        for (size_t i = 0; i < relay->count; i++) {
            if (!relay->failures[i].failed) continue;
            if (!ok) error_report(error);
            explain(relay, i, error);
            ok = false;
        }
    return ok;
}

bool relay_once(Relay *relay, const Run *run, Error *error) {
    if (!check_sinks(relay, run, error)) return false;
    Pass p;
    begin(&p, relay, 0, relay->count);
    feed(&p, INT64_MAX, INFINITY);
    flush(&p, true);
    end(&p);
    for (size_t i = 0; i < relay->count; i++) {
        if (!relay->failures[i].failed) continue;
        *error = relay->failures[i].error;
        return false;
    }
    return true;
}
