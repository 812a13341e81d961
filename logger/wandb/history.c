#include "logger/wandb/history.h"

#include "common/base/text.h"
#include "logger/encode.h"
#include "logger/record_keys.h"

#include <float.h>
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
}

/* Takes over the value. */
static void put(History *h, const char *key, json_t *value) {
    h->failed |= json_object_set_new(h->items, key, value) != 0;
}

static json_t *array_of(History *h, const double *numbers, size_t count) {
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        h->failed |= json_array_append_new(array, json_finite_number(numbers[i])) != 0;
    return array;
}

static void put_metric(History *h, const json_t *record, const char *key, json_t *value,
                       const char *axis) {
    RowHistogram histogram;
    const char *name = row_curve_name(record, key, &h->name);
    if (histogram_parse(&histogram, key, value)) {
        name = histogram.name;
        put(h, name,
            json_pack("{ss so so}", "_type", "histogram", "values",
                      array_of(h, histogram.counts, histogram.bins), "bins",
                      array_of(h, histogram.edges, histogram.bins + 1)));
    } else if (json_is_string(value)) {
        put(h, name, json_valid_text(text_cut(json_bytes(value), LONGEST_TEXT)));
    } else {
        put(h, name, json_incref(value));
    }
    if (!json_object_get(h->axes, name))
        h->failed |= json_object_set_new(h->axes, name, json_string(axis)) != 0;
}

bool history_add(History *h, json_t *record) {
    const char *axis = row_is_from(record, "evaluator") ? EVALUATION_AXIS : TRAINING_AXIS, *key;
    json_t *value;
    json_object_clear(h->items);
    /* Keys that start with an underscore are W&B's own. */
    json_object_foreach (record, key, value)
        if (!key_is_metadata(key) && strcmp(key, "message") != 0 && *key && *key != '_')
            put_metric(h, record, key, value, axis);
    if (json_object_size(h->items) == 0) return false;

    double time = fmax(0, json_get_real(record, "time"));
    if (h->rows == 0) h->start = time;
    h->runtime = fmax(h->runtime, round((time - h->start) * 1000) / 1000);
    put(h, axis, json_integer(row_step(record, &h->trainer_step)));
    put(h, "_step", json_integer(h->rows++));
    put(h, "_timestamp", json_finite_number(time));
    put(h, "_runtime", json_finite_number(fmin(h->runtime, DBL_MAX)));
    h->failed |= json_object_update(h->summary, h->items) != 0;
    return true;
}

void history_append_value(Buffer *out, const json_t *value) {
    if (json_is_null(value))
        buffer_append(out, "NaN", 3);
    else
        json_append_value(out, value, 0);
}

void history_append_line(Buffer *out, json_t *items) {
    const char *key;
    const json_t *value;
    size_t count = 0;
    json_object_foreach (items, key, value) {
        json_auto_t *name = json_string(key);
        buffer_append(out, count++ == 0 ? "{" : ",", 1);
        json_append_value(out, name, 0);
        buffer_append(out, ":", 1);
        history_append_value(out, value);
    }
    buffer_append(out, "}", 1);
}
