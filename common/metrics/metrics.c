#include "common/metrics/metrics.h"

#include "common/base/process.h"
#include "common/metrics/dedup_index.h"
#include "common/metrics/spool.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <unistd.h>

struct Metrics {
    const char *source;
    int64_t instance;
    Link link; /* the courier's */
    pthread_t courier;
    int bell;
    bool delivered; /* set by the courier as it ends */

    pthread_mutex_t mutex;
    Spool spool;
    int64_t sequence;
    double deadline; /* infinite until closing */
    Buffer backlog;  /* newer records than the spool's, for which the disk had no room */
};

/* Leaves errno set if any is left. */
static bool spool_backlog(Metrics *m) {
    if (m->backlog.failed) errno = ENOMEM;
    if (m->backlog.failed || !spool_append(&m->spool, buffer_bytes(&m->backlog))) return false;
    buffer_clear(&m->backlog);
    return true;
}

static bool acknowledged(Link *link, int64_t parcel) {
    bool found = false;
    while (link_receive(link))
        found |= link_received(link, "written") && field_count(link->fields, "parcel") == parcel;
    return found;
}

/* One parcel is out at a time, and always starts at the oldest record, so the logger can never
 * see a gap. While it is out, the next one grows. */
static void *run_courier(void *argument) {
    Metrics *m = argument;
    Buffer records = {0};
    int64_t parcel = 0;
    bool out = false, last = false;
    for (double sent = 0; !m->delivered;) {
        bell_hush(m->bell);
        pthread_mutex_lock(&m->mutex);
        if (acknowledged(&m->link, parcel) && out) {
            spool_pop(&m->spool, records.size);
            m->delivered = last;
            out = false;
        }
        double deadline = m->deadline, now = clock_now();
        const bool spooled = spool_backlog(m);
        if (!out) {
            spool_peek(&m->spool, &records);
            last = isfinite(deadline) && spooled &&
                   m->spool.head + (int64_t)records.size == m->spool.end;
            /* The first goes out even if empty, so that a stopping logger waits for the last. */
            out = records.size > 0 || last || parcel == 0;
            parcel += out;
            sent = -INFINITY;
        }
        pthread_mutex_unlock(&m->mutex);
        if (m->delivered || now >= deadline) break;

        if (out && now >= sent + REPEAT_AFTER) {
            Message message = link_message(&m->link, "records");
            message_put_text(&message, "sender",
                             bytes_of(path_format("%s-%" PRId64, m->source, m->instance).text));
            message_put_integer(&message, "parcel", parcel);
            message_put_integer(&message, "last", last);
            message_put_data(&message, "records", buffer_bytes(&records));
            link_send(&m->link, NULL, &message);
            sent = now;
        }
        link_wait(&m->link, m->bell, fmin(out ? sent + REPEAT_AFTER : INFINITY, deadline) - now);
    }
    buffer_free(&records);
    return NULL;
}

static bool open_spool(Metrics *m, const char *run_folder, Error *error) {
    if (!spool_open(&m->spool,
                    path_format("%s/spool/%s-%" PRId64, run_folder, m->source, m->instance).text,
                    error))
        return false;
    if (m->spool.attempt > 0) return spool_set_attempt(&m->spool, m->spool.attempt, error);
    /* With the spool gone, only the record knows which attempts there have been. */
    Ledger ledger = {0};
    int64_t size;
    bool ok =
        ledger_read(&ledger, path_join(run_folder, METRICS_FILE).text, &size, error) &&
        spool_set_attempt(&m->spool, ledger_attempt(&ledger, m->source, m->instance) + 1, error);
    ledger_free(&ledger);
    return ok;
}

static void destroy(Metrics *m) {
    link_close(&m->link);
    spool_close(&m->spool);
    buffer_free(&m->backlog);
    if (m->bell >= 0) close(m->bell);
    pthread_mutex_destroy(&m->mutex);
    free(m);
}

Metrics *metrics_open(const Network *network, const char *run_folder, const char *source,
                      int64_t instance, Error *error) {
    Metrics *m = malloc(sizeof *m);
    if (!m) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *m = (Metrics){
        .source = source, .instance = instance, .bell = bell_create(), .deadline = INFINITY};
    pthread_mutex_init(&m->mutex, NULL);
    if (open_spool(m, run_folder, error) &&
        link_use(&m->link, network, CHANNEL_METRICS, 4, error) &&
        ((m->bell >= 0 && pthread_create(&m->courier, NULL, run_courier, m) == 0) ||
         FAIL(error, FAILURE, "cannot start the metrics thread")))
        return m;
    destroy(m);
    return NULL;
}

bool metrics_refuse_silence(double seconds, Error *error) {
    return FAIL(error, FAILURE,
                "the logger did not answer within %g s; run again to log what is waiting", seconds);
}

bool metrics_close(Metrics *m, double seconds, Error *error) {
    if (!m) return true;
    pthread_mutex_lock(&m->mutex);
    m->deadline = clock_now() + seconds;
    pthread_mutex_unlock(&m->mutex);
    bell_ring(m->bell);
    pthread_join(m->courier, NULL);

    const bool ok = metrics_secure(m, error) &&
                    (m->spool.head == m->spool.end || metrics_refuse_silence(seconds, error));
    destroy(m);
    return ok;
}

bool metrics_secure(Metrics *m, Error *error) {
    pthread_mutex_lock(&m->mutex);
    const bool ok = (spool_backlog(m) && spool_sync(&m->spool)) ||
                    FAIL_ERRNO(error, FAILURE, "cannot keep the metrics");
    pthread_mutex_unlock(&m->mutex);
    return ok;
}

bool metrics_delivered(Metrics *m) {
    pthread_mutex_lock(&m->mutex);
    const bool delivered = m->spool.head == m->spool.end && m->backlog.size == 0;
    pthread_mutex_unlock(&m->mutex);
    return delivered;
}

Message metrics_record(const Metrics *m, int64_t step) {
    Message record = {0};
    message_put_integer(&record, "step", step);
    message_put_real(&record, "time", round(clock_wall() * 1000) / 1000);
    message_put_text(&record, "source", bytes_of(m->source));
    message_put_integer(&record, "attempt", m->spool.attempt);
    return record;
}

void metrics_send(Metrics *m, Message *record) {
    message_put_integer(record, "instance", m->instance);
    pthread_mutex_lock(&m->mutex);
    message_put_integer(record, "sequence", ++m->sequence);
    buffer_append(&m->backlog, record->bytes.data, record->bytes.size);
    m->backlog.failed |= record->bytes.failed;
    spool_backlog(m);
    pthread_mutex_unlock(&m->mutex);
    bell_ring(m->bell);
    buffer_free(&record->bytes);
}

void metrics_say(Metrics *m, int64_t step, const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    say("%s", line);
    Message record = metrics_record(m, step);
    message_put_text(&record, "message", bytes_of(line));
    metrics_send(m, &record);
}
