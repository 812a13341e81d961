/* A .wandb file for the official `wandb sync`. It holds the whole run, across restarts, until that
 * command has marked it as sent; what follows then goes into a new one. */
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/metrics/line_reader.h"
#include "logger/protobuf.h"
#include "logger/record_keys.h"
#include "logger/rewritable_file.h"
#include "logger/run_stats.h"
#include "logger/wandb/history.h"
#include "logger/wandb/run_config.h"

#include <errno.h>
#include <logger/wandb/record.pb-c.h>
#include <math.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

enum { PART_VERSION = 1, BLOCK = 32768, CHUNK_HEADER = 7 };

typedef struct {
    const Run *run;
    json_t *settings;
    /* The file's place in the run: when it was begun, and the rows and lines that precede it. */
    int64_t begun, rows_before, lines_before;
    Mirror file;
    History history;
    size_t axes_written;
    Lines console;
    int64_t lines;
    Buffer record, part, text;
} Offline;

/* In LevelDB's log format: chunks that never cross a block, but with zlib's checksum. */
static void write_record(Offline *o, const Wb__Record *record) {
    enum { WHOLE = 1, FIRST, MIDDLE, LAST };
    buffer_clear(&o->record);
    protobuf_append(&o->record, &record->base);
    o->file.pending.failed |= o->record.failed || o->part.failed || o->text.failed;
    /* A first chunk may be empty, where a block has room for its header alone. */
    bool begins = true;
    for (size_t done = 0; done < o->record.size;) {
        size_t room = BLOCK - (size_t)(o->file.size % BLOCK), left = o->record.size - done;
        if (room < CHUNK_HEADER) {
            mirror_write_number(&o->file, 0, room);
            continue;
        }
        size_t size = left < room - CHUNK_HEADER ? left : room - CHUNK_HEADER;
        uint8_t type = size == left ? (begins ? WHOLE : LAST) : (begins ? FIRST : MIDDLE);
        const uint8_t *content = (const uint8_t *)o->record.data + done;
        mirror_write_number(&o->file, crc32(crc32(0, &type, 1), content, (uInt)size), 4);
        mirror_write_number(&o->file, size, 2);
        mirror_write(&o->file, &type, 1);
        mirror_write(&o->file, content, size);
        done += size;
        begins = false;
    }
    buffer_clear(&o->part);
}

static void append_item(Buffer *out, const char *key, Bytes json) {
    Wb__Item item = WB__ITEM__INIT;
    item.key = protobuf_text(key);
    item.json = protobuf_bytes(json);
    Wb__Items items = WB__ITEMS__INIT;
    items.item = &item;
    protobuf_append(out, &items.base);
}

static void append_items(Buffer *out, json_t *items) {
    const char *key;
    const json_t *text;
    json_object_foreach (items, key, text) append_item(out, key, json_bytes(text));
}

static void append_config(Offline *o, Buffer *out) {
    json_t *config = wandb_config(o->run);
    const char *key;
    const json_t *value;
    json_object_foreach (config, key, value) {
        buffer_clear(&o->text);
        wandb_append_config(&o->text, value);
        out->failed |= o->text.failed;
        append_item(out, key, buffer_bytes(&o->text));
    }
    /* Without this the axes are lost. */
    append_item(out, "_wandb", bytes_of("{}"));
    json_decref(config);
}

static void write_run(Offline *o) {
    Buffer config = {0};
    append_config(o, &config);
    Wb__Time start = WB__TIME__INIT;
    start.seconds = o->begun;
    Wb__Run run = WB__RUN__INIT;
    run.start = &start;
    run.config = protobuf_bytes(buffer_bytes(&config));
    const struct {
        const char *name;
        ProtobufCBinaryData *field;
    } texts[] = {{"id", &run.id},       {"entity", &run.entity},     {"project", &run.project},
                 {"group", &run.group}, {"job_type", &run.job_type}, {"name", &run.name},
                 {"notes", &run.notes}};
    for (size_t i = 0; i < LENGTH(texts); i++)
        *texts[i].field = protobuf_text(json_get_text(o->settings, texts[i].name));
    protobuf_append(&o->part, &run.base);
    o->part.failed |= config.failed;
    buffer_free(&config);

    const json_t *tags = json_object_get(o->settings, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        Wb__Tag tag = WB__TAG__INIT;
        tag.text = protobuf_bytes(json_bytes(json_array_get(tags, i)));
        protobuf_append(&o->part, &tag.base);
    }
    Wb__Record record = WB__RECORD__INIT;
    record.has_run = true;
    record.run = protobuf_bytes(buffer_bytes(&o->part));
    write_record(o, &record);
}

static void write_new_axes(Offline *o) {
    if (json_object_size(o->history.axes) == o->axes_written) return;
    const char *key;
    const json_t *axis;
    size_t position = 0;
    json_object_foreach (o->history.axes, key, axis) {
        if (position++ < o->axes_written) continue;
        Wb__Options options = WB__OPTIONS__INIT;
        options.step_sync = !json_is_null(axis);
        Wb__Metric metric = WB__METRIC__INIT;
        metric.name = protobuf_text(key);
        metric.axis = protobuf_bytes(json_bytes(axis));
        metric.options = &options;
        Wb__Record record = WB__RECORD__INIT;
        record.metric = &metric;
        write_record(o, &record);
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

static Path mark_path(const Offline *o) {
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
    json_t *part = json_read_versioned(path.text, PART_VERSION, error);
    if (!part) return false;
    int64_t now = o->begun;
    o->begun = json_get_integer(part, "begun");
    bool sent = json_object_get(part, "rows") && path_exists(mark_path(o).text);
    o->rows_before = json_get_integer(part, sent ? "rows" : "rows_before");
    o->lines_before = json_get_integer(part, sent ? "lines" : "lines_before");
    if (sent) o->begun = now > o->begun ? now : o->begun + 1;
    json_decref(part);
    return true;
}

static bool offline_wanted(const Config *config) {
    return wandb_mode(config) == WANDB_OFFLINE;
}

static bool offline_open(void *state, const Run *run, Error *error) {
    Offline *o = state;
    *o = (Offline){.run = run};
    history_open(&o->history);
    lines_open(&o->console, path_join(run->folder, CONSOLE_FILE).text);
    o->settings = wandb_settings(run, error);
    if (!o->settings || !wandb_remember(run, o->settings, error) || !choose_part(o, error) ||
        !save_part(o, false, error) || !mirror_open(&o->file, file_path(o).text, error))
        return false;
    mirror_write(&o->file, ":W&B\xe1\xbe", 7);
    write_run(o);
    return true;
}

static bool offline_write(void *state, json_t *row, Error *error) {
    Offline *o = state;
    if (!history_add(&o->history, row) || o->history.rows <= o->rows_before) return true;
    if (o->history.failed) return FAIL_MEMORY(error);
    write_new_axes(o);
    append_items(&o->part, o->history.items);
    Wb__Step step = WB__STEP__INIT;
    step.number = o->history.rows - 1;
    Wb__Items ending = WB__ITEMS__INIT;
    ending.step = &step;
    protobuf_append(&o->part, &ending.base);
    Wb__Record record = WB__RECORD__INIT;
    record.has_history = true;
    record.history = protobuf_bytes(buffer_bytes(&o->part));
    write_record(o, &record);
    return mirror_check(&o->file, error);
}

static bool write_output(Offline *o, Error *error) {
    Wb__Time now = WB__TIME__INIT;
    now.seconds = time(NULL);
    for (Bytes line; lines_next(&o->console, &line);) {
        if (o->lines++ < o->lines_before) continue;
        buffer_clear(&o->text);
        text_append_valid(&o->text, line);
        buffer_append(&o->text, "\n", 1);
        Wb__Output output = WB__OUTPUT__INIT;
        output.time = &now;
        output.line = protobuf_bytes(buffer_bytes(&o->text));
        Wb__Record record = WB__RECORD__INIT;
        record.output = &output;
        write_record(o, &record);
        if (!mirror_check(&o->file, error)) return false;
    }
    return true;
}

static void write_ending(Offline *o) {
    write_new_axes(o);
    append_items(&o->part, o->history.summary);
    Wb__Record summary = WB__RECORD__INIT, exit = WB__RECORD__INIT, final = WB__RECORD__INIT;
    summary.has_summary = true;
    summary.summary = protobuf_bytes(buffer_bytes(&o->part));
    write_record(o, &summary);

    int status = run_exit_status(o->run->folder);
    Wb__Exit ending = WB__EXIT__INIT;
    ending.code = status < 0 ? FAILURE : status;
    ending.runtime = (int32_t)fmin(o->history.runtime, INT32_MAX);
    exit.exit = &ending;
    write_record(o, &exit);
    final.has_final = true;
    final.final = protobuf_text("");
    write_record(o, &final);
}

static bool offline_flush(void *state, bool last, Error *error) {
    Offline *o = state;
    if (!write_output(o, error)) return false;
    if (!last) return mirror_flush(&o->file, false, error);
    write_ending(o);
    /* A mark from before now is for a part of the file. */
    if (unlink(mark_path(o).text) != 0 && errno != ENOENT)
        return FAIL_ERRNO(error, FAILURE, "cannot remove %s", path_short(mark_path(o).text));
    if (!mirror_flush(&o->file, true, error) || !save_part(o, true, error)) return false;
    buffer_clear(&o->text);
    text_append_shell_word(&o->text, path_short(path_parent(o->file.path.text).text));
    console_say(o->run->console, "W&B: to upload the run: wandb sync %s%s",
                o->rows_before > 0 ? "--append " : "", buffer_text(&o->text));
    return true;
}

static void offline_close(void *state) {
    Offline *o = state;
    mirror_close(&o->file);
    history_close(&o->history);
    lines_close(&o->console);
    json_decref(o->settings);
    buffer_free(&o->record);
    buffer_free(&o->part);
    buffer_free(&o->text);
}

const Sink wandb_offline_sink = {.name = "W&B",
                                 .remedy = "sync --offline",
                                 .lock = "wandb.lock",
                                 .size = sizeof(Offline),
                                 .remote = true,
                                 .wanted = offline_wanted,
                                 .check = wandb_check,
                                 .open = offline_open,
                                 .write = offline_write,
                                 .flush = offline_flush,
                                 .close = offline_close};
