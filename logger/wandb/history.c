#include "logger/wandb/history.h"

#include "common/base/text.h"
#include "logger/record_keys.h"

#include <math.h>

/* W&B drops a line of 10 MB, and escaping can make a text six times as long. */
enum { LONGEST_TEXT = 1 << 20 };

void history_open(History *h) {
    *h = (History){.items = json_object(),
                   .summary = json_object(),
                   .axes = json_pack("{snsn}", TRAINING_AXIS, EVALUATION_AXIS)};
    h->failed = !h->items || !h->summary || !h->axes;
}

void history_close(History *h) {
    json_decref(h->items);
    json_decref(h->summary);
    json_decref(h->axes);
    buffer_free(&h->name);
    buffer_free(&h->text);
}

/* Takes `h->text` as a key's value. */
static void put(History *h, const char *key) {
    h->failed |= h->text.failed ||
                 json_object_set_new(
                     h->items, key, json_stringn_nocheck(buffer_text(&h->text), h->text.size)) != 0;
    buffer_clear(&h->text);
}

static void append_numbers(Buffer *out, const char *name, const double *numbers, size_t count) {
    buffer_printf(out, ",\"%s\":[", name);
    for (size_t i = 0; i < count; i++) buffer_printf(out, "%s%.15g", i ? "," : "", numbers[i]);
    buffer_printf(out, "]");
}

static void put_value(History *h, const json_t *record, const char *key, const json_t *value,
                      const char *axis) {
    RowHistogram histogram;
    const char *name = row_curve(record, key, &h->name);
    if (histogram_parse(&histogram, key, value)) {
        name = histogram.name;
        buffer_printf(&h->text, "{\"_type\":\"histogram\"");
        append_numbers(&h->text, "values", histogram.counts, histogram.bins);
        append_numbers(&h->text, "bins", histogram.edges, histogram.bins + 1);
        buffer_printf(&h->text, "}");
    } else if (json_is_string(value)) {
        json_append_text(&h->text, text_cut(json_bytes(value), LONGEST_TEXT));
    } else if (json_is_null(value)) {
        buffer_printf(&h->text, "NaN");
    } else {
        json_append_value(&h->text, value);
    }
    put(h, name);
    if (!json_object_get(h->axes, name))
        h->failed |= json_object_set_new(h->axes, name, json_string(axis)) != 0;
}

static void put_number(History *h, const char *key, double number) {
    buffer_printf(&h->text, "%.15g", number);
    put(h, key);
}

bool history_add(History *h, json_t *record) {
    const char *axis = row_is_from(record, "evaluator") ? EVALUATION_AXIS : TRAINING_AXIS, *key;
    const json_t *value;
    json_object_clear(h->items);
    /* Keys that start with an underscore are W&B's own. */
    json_object_foreach (record, key, value)
        if (!key_is_stamp(key) && strcmp(key, "message") != 0 && *key && *key != '_')
            put_value(h, record, key, value, axis);
    if (json_object_size(h->items) == 0) return false;

    double time = fmax(0, json_get_real(record, "time"));
    if (h->rows == 0) h->start = time;
    h->runtime = fmax(h->runtime, round((time - h->start) * 1000) / 1000);
    put_number(h, axis, (double)row_step(record, &h->trained));
    put_number(h, "_step", (double)h->rows++);
    put_number(h, "_timestamp", time);
    put_number(h, "_runtime", h->runtime);
    h->failed |= json_object_update(h->summary, h->items) != 0;
    return true;
}

void history_append_line(Buffer *out, json_t *items) {
    const char *key, *separator = "";
    const json_t *text;
    buffer_append(out, "{", 1);
    json_object_foreach (items, key, text) {
        buffer_append(out, separator, strlen(separator));
        json_append_text(out, bytes_of(key));
        buffer_append(out, ":", 1);
        buffer_append(out, json_string_value(text), json_string_length(text));
        separator = ",";
    }
    buffer_append(out, "}", 1);
}
