/* metrics.csv: a line per record and a column per key, in the order of their first use. */
#include "common/base/files.h"
#include "common/base/spreadsheet.h"
#include "common/base/text.h"
#include "logger/derived_files.h"
#include "logger/encode.h"
#include "logger/record_keys.h"
#include "logger/sink.h"

#include <unistd.h>

#define CSV_FILE "metrics.csv"
static const Signature signature = {.start = "step,time,source,instance,attempt,sequence",
                                    .mark = "\n"};

typedef struct {
    Path path;
    FILE *file;      /* NULL until the first flush */
    FILE *waiting;   /* unnamed: the lines that are wider than the header */
    json_t *columns; /* the keys, in order */
    bool outgrown;   /* the header lacks columns */
    Buffer line, text;
} Csv;

/* These come by the hundred or are tables themselves, and would make the lines long. */
static bool is_breakdown(const char *key) {
    return key_starts_with(key, "histogram/") || key_starts_with(key, "norm/") ||
           key_starts_with(key, "xsim_errors/") || key_starts_with(key, "mistakes/");
}

static bool add_column(Csv *c, const char *key, Error *error) {
    if (json_object_get(c->columns, key)) return true;
    c->outgrown = true;
    return json_object_set(c->columns, key, json_true()) == 0 || FAIL_MEMORY(error);
}

static void append_text(Csv *c, Bytes raw) {
    buffer_clear(&c->text);
    text_append_visible(&c->text, raw, true);
    const Bytes text = buffer_bytes(&c->text);
    const bool formula = starts_as_formula(text);
    cell_append(&c->line, text, formula, formula || strpbrk(text.data, "\",;\t\n"));
    c->line.failed |= c->text.failed;
}

static void append_cell(Csv *c, const json_t *value) {
    if (json_is_string(value))
        append_text(c, json_bytes(value));
    else if (json_is_null(value))
        buffer_append(&c->line, "NaN", 3);
    else if (json_is_number(value) || json_is_boolean(value))
        json_append_value(&c->line, value, 0);
}

static bool csv_check(const Run *run, Error *error) {
    return derived_check(path_join(run->folder, CSV_FILE).text, &signature, error);
}

static bool csv_open(void *state, const Run *run, Error *error) {
    Csv *c = state;
    c->path = path_join(run->folder, CSV_FILE);
    c->columns = json_object();
    for (size_t i = 0; i < METADATA_KEYS; i++)
        if (!add_column(c, metadata_keys[i], error)) return false;
    const int descriptor = file_unnamed(run->folder);
    if (descriptor < 0) return FAIL_WRITE(error, c->path.text);
    c->waiting = fdopen(descriptor, "w+");
    if (!c->waiting) close(descriptor);
    return c->waiting || FAIL_WRITE(error, c->path.text);
}

static bool csv_write(void *state, json_t *row, Error *error) {
    Csv *c = state;
    const char *key;
    const json_t *value;
    bool has_breakdown = false, has_metric = false;
    json_object_foreach (row, key, value) {
        const bool breakdown = is_breakdown(key);
        if (!breakdown && !add_column(c, key, error)) return false;
        has_breakdown |= breakdown;
        has_metric = has_metric || (!breakdown && !key_is_metadata(key));
    }
    if (has_breakdown && !has_metric) return true;

    size_t left = json_object_size(c->columns);
    buffer_clear(&c->line);
    json_object_foreach (c->columns, key, value) {
        append_cell(c, json_object_get(row, key));
        buffer_append(&c->line, --left > 0 ? "," : "\n", 1);
    }
    if (c->line.failed) return FAIL_MEMORY(error);
    FILE *to = c->outgrown ? c->waiting : c->file;
    return fwrite(c->line.data, 1, c->line.size, to) == c->line.size ||
           FAIL_WRITE(error, c->path.text);
}

/* Copies every line but a header, with empty cells for the columns that came after it. */
static bool copy_padded(Csv *c, FILE *from, bool header, NewFile *out, Error *error) {
    if (fseek(from, 0, SEEK_SET) != 0) return FAIL_WRITE(error, c->path.text);
    size_t columns = json_object_size(c->columns), cells = 1;
    bool quoted = false;
    buffer_clear(&c->line);
    char *piece = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&piece, &capacity, from)) > 0;) {
        for (ssize_t i = 0; i < size; i++) {
            quoted ^= piece[i] == '"';
            cells += !quoted && piece[i] == ',';
        }
        buffer_append(&c->line, piece, (size_t)size - !quoted);
        if (quoted) continue;
        for (; cells <= columns; cells++) buffer_append(&c->line, cells < columns ? "," : "\n", 1);
        if (c->line.failed) break;
        if (!header) new_file_write(out, c->line.data, c->line.size);
        buffer_clear(&c->line);
        cells = 1;
        header = false;
    }
    free(piece);
    return c->line.failed ? FAIL_MEMORY(error) : feof(from) || FAIL_WRITE(error, c->path.text);
}

static bool widen(Csv *c, Error *error) {
    NewFile out;
    if (!derived_check(c->path.text, &signature, error) ||
        !new_file_open(&out, c->path.text, error))
        return false;
    const char *key;
    const json_t *unused;
    size_t left = json_object_size(c->columns);
    buffer_clear(&c->line);
    json_object_foreach (c->columns, key, unused) {
        append_text(c, bytes_of(key));
        buffer_append(&c->line, --left > 0 ? "," : "\n", 1);
    }
    new_file_write(&out, buffer_text(&c->line), c->line.size);
    bool ok = buffer_check(&c->line, error) &&
              (!c->file || copy_padded(c, c->file, true, &out, error)) &&
              copy_padded(c, c->waiting, false, &out, error) && new_file_commit(&out, error);
    new_file_discard(&out);
    if (!ok) return false;
    if (c->file) fclose(c->file);
    c->file = fopen(c->path.text, "a+e");
    c->outgrown = false;
    return (c->file && fseek(c->waiting, 0, SEEK_SET) == 0 &&
            ftruncate(fileno(c->waiting), 0) == 0) ||
           FAIL_WRITE(error, c->path.text);
}

static bool csv_flush(void *state, bool last, Error *error) {
    Csv *c = state;
    if (c->outgrown) return widen(c, error);
    return (fflush(c->file) == 0 || FAIL_WRITE(error, c->path.text)) &&
           (!last || derived_sync(fileno(c->file), c->path.text, error));
}

static void csv_close(void *state) {
    Csv *c = state;
    if (c->file) fclose(c->file);
    if (c->waiting) fclose(c->waiting);
    json_decref(c->columns);
    buffer_free(&c->line);
    buffer_free(&c->text);
}

const Sink csv_sink = {.name = "CSV",
                       .command = "report",
                       .lock = "csv.lock",
                       .size = sizeof(Csv),
                       .check = csv_check,
                       .open = csv_open,
                       .write = csv_write,
                       .flush = csv_flush,
                       .close = csv_close};
