/* Messages, spools, and metrics.jsonl with the sinks that read it. */
#include "common/metrics/spool.h"
#include "logger/journal.h"
#include "logger/sink_runner.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>

static void assert_is_one_line_of_json(const json_t *row) {
    Buffer line = {0};
    json_append(&line, row, 0);
    assert(!line.failed && strchr(line.data, '\n') == line.data + line.size - 1);
    buffer_free(&line);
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
        if (row) assert_is_one_line_of_json(row);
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
    Journal journal;
    Error error = {0};
    const char *last = memrchr(input.data, '\n', input.size);
    config_load(&config, NULL, &error);
    folder_create("run/logs", &error);
    write_file("run/" METRICS_FILE, input);
    Console *console = console_open("run", &config, &error);
    const bool ok = console && journal_open(&journal, "run", console, &error);
    assert(ok && journal.size == (last ? last - input.data + 1 : 0));
    journal_close(&journal);
    console_close(console);

    SinkRunner runner = {0};
    sink_runner_add(&runner, &report_sink);
    sink_runner_add(&runner, &csv_sink);
    sink_runner_add(&runner, &tensorboard_sink);
    sink_runner_add(&runner, &wandb_offline_sink);
    const Run run = {
        .folder = "run", .id = "0123", .config = &config, .deadline = INFINITY, .event = -1};
    checked(sink_runner_once(&runner, &run, &error), &error);
    config_free(&config);
    tree_remove("run");
}
