/* Messages, spools, and metrics.jsonl with the sinks that read it. */
#include "common/metrics/spool.h"
#include "logger/encode.h"
#include "logger/journal.h"
#include "logger/sink_runner.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>

static void assert_written_as_by_jansson(json_t *row) {
    Buffer ours = {0}, theirs = {0};
    json_append_row(&ours, row);
    json_append(&theirs, row, 0);
    assert(bytes_same(buffer_bytes(&ours), buffer_bytes(&theirs)));
    buffer_free(&ours);
    buffer_free(&theirs);
}

/* Where no count of 32 bits makes that unsafe, msgpack-c alone must take the same maps. */
static void assert_agrees_with_library(Bytes input, bool taken) {
    if (memchr(input.data, 0xdd, input.size) || memchr(input.data, 0xdf, input.size)) return;
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    const msgpack_unpack_return status =
        msgpack_unpack_next(&unpacked, input.data, input.size, NULL);
    assert(taken == (status == MSGPACK_UNPACK_SUCCESS && unpacked.data.type == MSGPACK_OBJECT_MAP));
    msgpack_unpacked_destroy(&unpacked);
}

/* As a message, and as a spool. */
void fuzz_message(Bytes input) {
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    Bytes rest = input;
    while (message_unpack(&unpacked, &rest)) {
        assert(field_count(&unpacked.data, "step") >= -1);
        assert(field_text(&unpacked.data, "source").size +
                   field_data(&unpacked.data, "records").size <
               input.size);
        (void)field_hash(&unpacked.data, "source");
        json_t *row = journal_row(&unpacked.data);
        if (row) assert_written_as_by_jansson(row);
        json_decref(row);
    }
    msgpack_unpacked_destroy(&unpacked);
    assert_agrees_with_library(input, rest.size < input.size);

    Buffer file = {0};
    Spool spool;
    Error error;
    buffer_append(&file, "MRSPOOL1\1\0\0\0\0\0\0\0", 16);
    buffer_append(&file, input.data, input.size);
    const bool ok = spool_open(&spool, write_file("spool", buffer_bytes(&file)), &error);
    assert(ok && (size_t)(spool.end - spool.head) == input.size - rest.size);
    spool_close(&spool);
    buffer_free(&file);
}

void fuzz_journal(Bytes input) {
    Config config;
    Ledger ledger = {0};
    Journal journal;
    Error error = {0};
    int64_t whole;
    config_load(&config, NULL, &error);
    folder_create("run/logs", &error);
    bool ok = ledger_read(&ledger, write_file("run/" METRICS_FILE, input), &whole, &error);
    Console *console = console_open("run", &config, &error);
    ok = ok && console && journal_open(&journal, "run", console, &error);
    assert(ok && journal.size == whole);
    journal_close(&journal);
    console_close(console);
    ledger_free(&ledger);

    Relay relay = {0};
    relay_add(&relay, &report_sink);
    relay_add(&relay, &csv_sink);
    relay_add(&relay, &tensorboard_sink);
    relay_add(&relay, &wandb_offline_sink);
    checked(relay_once(&relay, &(Run){"run", "0123", &config, .deadline = INFINITY, .bell = -1},
                       &error),
            &error);
    config_free(&config);
    tree_remove("run");
}
