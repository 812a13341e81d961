/* A .wandb file for the official `wandb sync`. It holds the whole run, across restarts, until that
 * command has marked it as sent; what follows then goes into a new one. */
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/metrics/line_reader.h"
#include "logger/protobuf.h"
#include "logger/record_keys.h"
#include "logger/rewritable_file.h"
#include "logger/wandb/history.h"
#include "logger/wandb/run_config.h"

#include <endian.h>
#include <logger/wandb/record.pb-c.h>
#include <math.h>
#include <time.h>
#include <zlib.h>

enum { PART_VERSION = 1, BLOCK = 32768, CHUNK_HEADER = 7, OUTPUT_STDOUT = 1 };

typedef struct {
    const Run *run;
    json_t *settings;
    /* The file's place in the run: when it was begun, and the rows and lines that precede it. */
    int64_t begun, rows_before, lines_before;
    RewritableFile file;
    History history;
    size_t axes_written;
    LineReader console;
    int64_t lines;
    Buffer record, message, text; /* the packed record, a message in it, and a string in that */
} Offline;

/* In LevelDB's log format: chunks that never cross a block, but with zlib's checksum. */
static void write_record(Offline *o, Wb__Record record) {
    enum { WHOLE = 1, FIRST, MIDDLE, LAST };
    buffer_clear(&o->record);
    protobuf_append(&o->record, &record.base);
    o->file.pending.failed |= o->record.failed || o->message.failed || o->text.failed;
    /* A first chunk may be empty, where a block has room for its header alone. */
    bool begins = true;
    for (size_t done = 0; done < o->record.size;) {
        size_t room = BLOCK - (size_t)(o->file.size % BLOCK), left = o->record.size - done;
        if (room < CHUNK_HEADER) {
            rewritable_write(&o->file, (char[CHUNK_HEADER]){0}, room);
            continue;
        }
        size_t size = left < room - CHUNK_HEADER ? left : room - CHUNK_HEADER;
        uint8_t type = size == left ? (begins ? WHOLE : LAST) : (begins ? FIRST : MIDDLE);
        const uint8_t *content = (const uint8_t *)o->record.data + done;
        const uLong checksum = crc32(crc32(0, &type, 1), content, (uInt)size);
        rewritable_write(&o->file, &(uint32_t){htole32((uint32_t)checksum)}, 4);
        rewritable_write(&o->file, &(uint16_t){htole16((uint16_t)size)}, 2);
        rewritable_write(&o->file, &type, 1);
        rewritable_write(&o->file, content, size);
        done += size;
        begins = false;
    }
    buffer_clear(&o->message);
}

static void append_item(Buffer *out, const char *key, Bytes json) {
    Wb__Item item = {PROTOBUF(wb__item), .key = protobuf_text(key), .json = protobuf_bytes(json)};
    protobuf_append(out, &(Wb__Items){PROTOBUF(wb__items), .item = &item}.base);
}

static void append_items(Offline *o, json_t *items) {
    const char *key;
    const json_t *value;
    json_object_foreach (items, key, value) {
        buffer_clear(&o->text);
        history_append_value(&o->text, value);
        o->message.failed |= o->text.failed;
        append_item(&o->message, key, buffer_bytes(&o->text));
    }
}

/* With every digit of its numbers. */
static void append_config(Buffer *out, const Run *run) {
    json_auto_t *config = wandb_config(run);
    const char *key;
    const json_t *value;
    json_object_foreach (config, key, value) {
        char *text = json_dumps(value, JSON_COMPACT);
        if (text) append_item(out, key, bytes_of(text));
        out->failed |= !text;
        free(text);
    }
    /* Without this the axes are lost. */
    append_item(out, "_wandb", bytes_of("{}"));
}

static ProtobufCBinaryData setting(const Offline *o, const char *name) {
    return protobuf_text(json_get_text(o->settings, name));
}

static ProtobufCBinaryData packed(const Offline *o) {
    return protobuf_bytes(buffer_bytes(&o->message));
}

static void write_run(Offline *o) {
    append_config(&o->text, o->run);
    const Wb__Run run = {PROTOBUF(wb__run),
                         .id = setting(o, "id"),
                         .entity = setting(o, "entity"),
                         .project = setting(o, "project"),
                         .config = protobuf_bytes(buffer_bytes(&o->text)),
                         .group = setting(o, "group"),
                         .job_type = setting(o, "job_type"),
                         .name = setting(o, "name"),
                         .notes = setting(o, "notes"),
                         .start = &(Wb__Time){PROTOBUF(wb__time), .seconds = o->begun}};
    protobuf_append(&o->message, &run.base);

    const json_t *tags = json_object_get(o->settings, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const Bytes tag = json_bytes(json_array_get(tags, i));
        protobuf_append(&o->message,
                        &(Wb__Tag){PROTOBUF(wb__tag), .text = protobuf_bytes(tag)}.base);
    }
    write_record(o, (Wb__Record){PROTOBUF(wb__record), .has_run = true, .run = packed(o)});
}

static void write_new_axes(Offline *o) {
    if (json_object_size(o->history.axes) == o->axes_written) return;
    const char *key;
    const json_t *axis;
    size_t position = 0;
    json_object_foreach (o->history.axes, key, axis) {
        if (position++ < o->axes_written) continue;
        Wb__Options options = {PROTOBUF(wb__options), .step_sync = !json_is_null(axis),
                               .defined = true};
        Wb__Metric metric = {PROTOBUF(wb__metric), .name = protobuf_text(key),
                             .axis = protobuf_bytes(json_bytes(axis)), .options = &options};
        write_record(o, (Wb__Record){PROTOBUF(wb__record), .metric = &metric});
    }
    o->axes_written = position;
}

static Path file_path(const Offline *o) {
    const char *id = json_get_text(o->settings, "id");
    char date[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){o->begun}, &parts)) strftime(date, sizeof date, "%Y%m%d_%H%M%S", &parts);
    return path_format("%s/wandb/offline-run-%s-%s/run-%s.wandb", o->run->folder, date, id, id);
}

static Path synced_mark_path(const Offline *o) {
    return path_format("%s.synced", file_path(o).text);
}

static bool save_part(const Offline *o, bool ended, Error *error) {
    json_t *part = json_pack("{si sI sI sI}", "version", PART_VERSION, "begun",
                             (json_int_t)o->begun, "rows_before", (json_int_t)o->rows_before,
                             "lines_before", (json_int_t)o->lines_before);
    if (ended) {
        json_object_set_new(part, "rows", json_integer(o->history.rows));
        json_object_set_new(part, "lines", json_integer(o->lines));
    }
    return json_write_new(path_join(o->run->folder, WANDB_PART_FILE).text, part, error);
}

static bool choose_part(Offline *o, Error *error) {
    Path path = path_join(o->run->folder, WANDB_PART_FILE);
    o->begun = time(NULL);
    if (!path_exists(path.text)) return true;
    json_auto_t *part = json_read_versioned(path.text, PART_VERSION, error);
    if (!part) return false;
    int64_t now = o->begun;
    o->begun = json_get_integer(part, "begun");
    bool sent = json_object_get(part, "rows") && path_exists(synced_mark_path(o).text);
    o->rows_before = json_get_integer(part, sent ? "rows" : "rows_before");
    o->lines_before = json_get_integer(part, sent ? "lines" : "lines_before");
    if (sent) o->begun = now > o->begun ? now : o->begun + 1;
    return true;
}

static bool offline_wanted(const Config *config) {
    return wandb_mode(config) == WANDB_OFFLINE;
}

static bool offline_open(void *state, const Run *run, Error *error) {
    Offline *o = state;
    *o = (Offline){.run = run};
    history_open(&o->history);
    o->console = line_reader_open(run->folder, CONSOLE_FILE);
    o->settings = wandb_settings(run, error);
    if (!o->settings || !wandb_remember(run, o->settings, error) || !choose_part(o, error) ||
        !save_part(o, false, error) || !rewritable_open(&o->file, file_path(o).text, error))
        return false;
    rewritable_write(&o->file, ":W&B\xe1\xbe", 7);
    write_run(o);
    return true;
}

static bool offline_write(void *state, json_t *row, Error *error) {
    Offline *o = state;
    if (!history_add(&o->history, row) || o->history.rows <= o->rows_before) return true;
    if (o->history.failed) return FAIL_MEMORY(error);
    write_new_axes(o);
    append_items(o, o->history.items);
    Wb__Step step = {PROTOBUF(wb__step), .number = o->history.rows - 1};
    protobuf_append(&o->message, &(Wb__Items){PROTOBUF(wb__items), .step = &step}.base);
    write_record(o, (Wb__Record){PROTOBUF(wb__record), .has_history = true, .history = packed(o)});
    return rewritable_spill(&o->file, error);
}

static bool write_output(Offline *o, Error *error) {
    Wb__Time now = {PROTOBUF(wb__time), .seconds = time(NULL)};
    for (Bytes line; line_reader_next(&o->console, &line);) {
        if (o->lines++ < o->lines_before) continue;
        buffer_clear(&o->text);
        text_append_valid(&o->text, line);
        buffer_append(&o->text, "\n", 1);
        Wb__Output output = {PROTOBUF(wb__output), .stream = OUTPUT_STDOUT, .time = &now,
                             .line = protobuf_bytes(buffer_bytes(&o->text))};
        write_record(o, (Wb__Record){PROTOBUF(wb__record), .output = &output});
        if (!rewritable_spill(&o->file, error)) return false;
    }
    return true;
}

static void write_ending(Offline *o) {
    write_new_axes(o);
    append_items(o, o->history.summary);
    write_record(o, (Wb__Record){PROTOBUF(wb__record), .has_summary = true, .summary = packed(o)});
    const int status = run_exit_status(o->run->folder);
    Wb__Exit exit = {PROTOBUF(wb__exit), .code = status < 0 ? FAILURE : status,
                     .runtime = (int32_t)fmin(o->history.runtime, INT32_MAX)};
    write_record(o, (Wb__Record){PROTOBUF(wb__record), .exit = &exit});
    write_record(o,
                 (Wb__Record){PROTOBUF(wb__record), .has_final = true, .final = protobuf_text("")});
}

static bool offline_flush(void *state, bool last, Error *error) {
    Offline *o = state;
    if (!write_output(o, error)) return false;
    if (!last) return rewritable_flush(&o->file, false, error);
    write_ending(o);
    /* A mark from before now is for a part of the file. */
    if (!tree_clear(synced_mark_path(o).text, error) || !rewritable_flush(&o->file, true, error) ||
        !save_part(o, true, error))
        return false;
    buffer_clear(&o->text);
    text_append_shell_word(&o->text, path_short(path_parent(o->file.path.text).text));
    console_say(o->run->console, "W&B: to upload the run: wandb sync %s%s",
                o->rows_before > 0 ? "--append " : "", buffer_text(&o->text));
    return true;
}

static void offline_close(void *state) {
    Offline *o = state;
    rewritable_close(&o->file);
    history_close(&o->history);
    line_reader_close(&o->console);
    json_decref(o->settings);
    buffer_free(&o->record);
    buffer_free(&o->message);
    buffer_free(&o->text);
}

const Sink wandb_offline_sink = {.name = "W&B",
                                 .command = "sync --offline",
                                 .lock = "wandb.lock",
                                 .size = sizeof(Offline),
                                 .remote = true,
                                 .wanted = offline_wanted,
                                 .check = wandb_check,
                                 .open = offline_open,
                                 .write = offline_write,
                                 .flush = offline_flush,
                                 .close = offline_close};
