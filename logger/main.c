/* The logger: writes every process's records to metrics.jsonl, acknowledges them, and passes them
 * on to the sinks. */
#include "common/base/process.h"
#include "logger/journal.h"
#include "logger/sink.h"

#include <math.h>

static const Sink *const sinks[] = {&console_sink};
enum { SINKS = sizeof sinks / sizeof(const Sink *) };

/* Asked to stop, it outlasts senders that were asked at the same moment, by up to this long. */
static const double linger = 8;

typedef struct {
    Link link;
    Journal journal;
    void *states[SINKS];
    json_t *senders; /* the names of those that have not sent their last parcel */
} Logger;

/* Returns the rows that are new. */
static json_t *unpack_parcel(Logger *logger) {
    json_t *fresh = json_array();
    Bytes records = field_data(logger->link.fields, "records");
    msgpack_unpacked record;
    msgpack_unpacked_init(&record);
    while (records.size > 0 && message_unpack(&record, &records)) {
        json_t *row = journal_row(&record.data);
        if (!row) link_drop(&logger->link, "a record is not flat, or lacks its stamps");
        if (row && journal_add(&logger->journal, row)) json_array_append(fresh, row);
        json_decref(row);
    }
    if (records.size > 0) link_drop(&logger->link, "a parcel's records are malformed");
    msgpack_unpacked_destroy(&record);
    return fresh;
}

static bool take_parcel(Logger *logger, Error *error) {
    Link *link = &logger->link;
    json_t *rows = unpack_parcel(logger);
    bool ok = journal_commit(&logger->journal, error);
    if (ok) {
        Message reply = link_message(link, "written");
        message_put_integer(&reply, "parcel", field_count(link->fields, "parcel"));
        link_send(link, &link->sender, &reply);
        for (size_t i = 0; i < json_array_size(rows); i++)
            for (size_t s = 0; s < SINKS; s++)
                sinks[s]->write(logger->states[s], json_array_get(rows, i));
    }
    json_decref(rows);

    Bytes name = field_text(link->fields, "sender");
    Path sender = path_format("%.*s", (int)name.size, name.data);
    if (field_count(link->fields, "last") > 0)
        json_object_del(logger->senders, sender.text);
    else
        json_object_set(logger->senders, sender.text, json_true());
    return ok;
}

static bool collect(Logger *logger, Error *error) {
    for (double deadline = INFINITY;;) {
        if (stop_requested()) deadline = fmin(deadline, clock_now() + linger);
        while (clock_now() < deadline && link_receive(&logger->link)) {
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

static bool log_run(Role *role, Error *error) {
    Logger logger = {.senders = json_object()};
    bool ok = journal_open(&logger.journal, role->folder, error);
    for (size_t s = 0; ok && s < SINKS; s++) {
        logger.states[s] = sinks[s]->open(role, error);
        ok = logger.states[s] != NULL;
    }
    ok = ok && link_listen(&logger.link, &role->network, "metrics", error) &&
         collect(&logger, error);
    link_close(&logger.link);
    for (size_t s = 0; s < SINKS; s++)
        if (logger.states[s]) sinks[s]->close(logger.states[s]);
    journal_close(&logger.journal);
    json_decref(logger.senders);
    return ok;
}

int main(int argc, char **argv) {
    return role_main("logger", log_run, argc, argv);
}
