/* The logger: writes every process's records to metrics.jsonl, acknowledges them and shows them.
 * The sinks follow that file, in threads of their own. */
#include "common/base/process.h"
#include "common/base/subcommand.h"
#include "common/run/role.h"
#include "logger/commands.h"
#include "logger/journal.h"
#include "logger/orphans.h"
#include "logger/record_keys.h"
#include "logger/sink_runner.h"

#include <math.h>
#include <unistd.h>

static const Sink *const sinks[] = {&report_sink, &csv_sink, &tensorboard_sink, &wandb_offline_sink,
                                    &wandb_online_sink};

/* Seconds from being asked to stop: for which it outlasts senders that were asked at the same
 * moment, and for which the sinks may go on. The supervisor allows 15. */
static const double linger = 8, sinks_linger = 10;

typedef struct {
    Link link;
    Journal journal;
    Run run;
    Relay relays[2]; /* for the local sinks, and for the remote */
    json_t *senders; /* the names of those that have not sent their last parcel */
    double stopped;  /* infinite until asked to */
} Logger;

/* Returns the rows that are new. */
static json_t *unpack_parcel(Logger *logger, Bytes records) {
    json_t *fresh = json_array();

    int64_t memory_step = -1;
    msgpack_unpacked record;
    msgpack_unpacked_init(&record);
    while (records.size > 0 && message_unpack(&record, &records)) {
        json_t *row = journal_row(&record.data);
        if (!row) link_drop(&logger->link, "a record is not flat, or lacks its stamps");
        if (row && journal_add(&logger->journal, row)) {
            json_array_append(fresh, row);
            if (json_object_get(row, "memory/rss_bytes") && row_is_from(row, "trainer"))
                memory_step = json_get_integer(row, "step");
        }
        json_decref(row);
    }
    if (records.size > 0) link_drop(&logger->link, "a parcel's records are malformed");
    msgpack_unpacked_destroy(&record);
    /* It reports its own memory when the trainer does. */
    if (memory_step >= 0) journal_add_memory(&logger->journal, memory_step);
    return fresh;
}

static bool write_records(void *context, Bytes records, Error *error) {
    Logger *logger = context;
    json_t *rows = unpack_parcel(logger, records);
    const bool ok = journal_commit(&logger->journal, error);
    if (ok) console_show(logger->run.console, rows);
    for (size_t i = 0; i < LENGTH(logger->relays); i++)
        logger->relays[i].written = logger->journal.size;
    json_decref(rows);
    return ok;
}

static bool take_parcel(Logger *logger, Error *error) {
    Link *link = &logger->link;
    if (!write_records(logger, field_data(link->fields, "records"), error)) return false;
    Message reply = link_message(link, "written");
    message_put_integer(&reply, "parcel", field_count(link->fields, "parcel"));
    link_send(link, &link->sender, &reply);

    Bytes name = field_text(link->fields, "sender");
    Path sender = path_format("%.*s", (int)name.size, name.data);
    if (field_count(link->fields, "last") > 0)
        json_object_del(logger->senders, sender.text);
    else
        json_object_set(logger->senders, sender.text, json_true());
    return true;
}

/* When to stop listening. */
static double closing_time(Logger *logger) {
    if (stop_requested()) logger->stopped = fmin(logger->stopped, clock_now());
    return logger->stopped + linger;
}

static bool collect(Logger *logger, Error *error) {
    for (;;) {
        double deadline = closing_time(logger);
        while (clock_now() < closing_time(logger) && link_receive(&logger->link)) {
            if (!link_received(&logger->link, "records"))
                link_drop(&logger->link, "its type is unknown");
            else if (!take_parcel(logger, error))
                return false;
        }
        if (isfinite(deadline) &&
            (json_object_size(logger->senders) == 0 || clock_now() >= deadline))
            return true;
        link_wait(&logger->link, isfinite(deadline) ? -1 : stop_bell(), deadline - clock_now());
    }
}

static bool start_sinks(Logger *logger, Error *error) {
    bool ok = logger->run.bell >= 0 || FAIL(error, FAILURE, "cannot make the sinks' bell");
    for (size_t s = 0; s < sizeof sinks / sizeof(const Sink *); s++)
        if (!sinks[s]->wanted || sinks[s]->wanted(logger->run.config))
            relay_add(&logger->relays[sinks[s]->remote], sinks[s]);
    for (size_t i = 0; ok && i < LENGTH(logger->relays); i++)
        ok = relay_start(&logger->relays[i], &logger->run, logger->journal.size, error);
    return ok;
}

static void end_sinks(Logger *logger) {
    logger->run.deadline = fmin(logger->stopped, clock_now()) + sinks_linger;
    bell_ring(logger->run.bell);
    for (size_t i = 0; i < LENGTH(logger->relays); i++) relay_join(&logger->relays[i]);
    if (logger->run.bell >= 0) close(logger->run.bell);
}

static bool log_run(Role *role, Error *error) {
    Console *console = console_open(role->folder, &role->config, error);
    if (!console) return false;
    Logger logger = {.run = {role->folder, role->plan.id.text, &role->config, console,
                             .patience = INFINITY, .deadline = INFINITY, .bell = bell_create()},
                     .senders = json_object(),
                     .stopped = INFINITY};
    bool ok = journal_open(&logger.journal, role->folder, console, error) &&
              link_serve(&logger.link, &role->network, CHANNEL_METRICS, error) &&
              start_sinks(&logger, error) && collect(&logger, error) &&
              orphans_drain(role->folder, write_records, &logger, error);
    link_close(&logger.link);
    console_finish(console);
    end_sinks(&logger);
    ok = ok && relay_check(logger.relays, LENGTH(logger.relays), error) &&
         console_check(console, error);
    console_close(console);
    journal_close(&logger.journal);
    json_decref(logger.senders);
    return ok;
}

int main(int argc, char **argv) {
    static const Verb verbs[] = {{"report", report_command}, {"sync", sync_command}, {0}};
    int status;
    if (verb_run(verbs, argc, argv, &status)) return status;
    return role_main(ROLE_LOGGER, log_run, argc, argv);
}
