#include "common/run/sweep_record.h"

#include "common/base/list.h"

bool is_sweep_folder(const char *folder) {
    const Path path = path_join(folder, SWEEP_FILE);
    Error ignored;
    json_auto_t *record = path_exists(path.text) ? json_read_object(path.text, &ignored) : NULL;
    return json_object_get(record, "millrace_sweep") != NULL;
}

json_t *sweep_record_read(const char *folder, Error *error) {
    return json_read_versioned(path_join(folder, SWEEP_FILE).text, SWEEP_VERSION, error);
}

static json_t *list_json(const Key *key, const char *list) {
    json_t *items = json_array();
    for (Path item; list_next(&list, &item);)
        json_array_append_new(
            items, json_string(key->type == KEY_PATHS ? path_short(item.text) : item.text));
    return items;
}

json_t *setting_json(const Key *key, const Config *config) {
    if (key_holds_text(key)) {
        const char *text = *(char *const *)(const void *)((const char *)config + key->offset);
        if (key_holds_list(key) && list_count(text) != 1) return list_json(key, text);
        return json_string(key->type == KEY_PATH || key->type == KEY_PATHS ? path_short(text)
                                                                           : text);
    }
    SCOPED(buffer_free) Buffer yaml = {0};
    key_write_value(key, config, &yaml);
    json_t *value = json_loads(buffer_text(&yaml), JSON_DECODE_ANY, NULL);
    return value ? value : json_string(buffer_text(&yaml));
}

static void append_scalar(Buffer *out, const json_t *value) {
    if (json_is_string(value))
        buffer_printf(out, "%s", json_string_length(value) ? json_string_value(value) : "null");
    else if (json_is_number(value))
        buffer_printf(out, "%s", label_real(json_number_value(value)).text);
    else
        buffer_printf(out, "%s", json_is_true(value) ? "true" : "false");
}

void setting_append(Buffer *out, const json_t *value) {
    if (!json_is_array(value)) {
        append_scalar(out, value);
        return;
    }
    buffer_printf(out, "[");
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (i > 0) buffer_printf(out, ", ");
        append_scalar(out, json_array_get(value, i));
    }
    buffer_printf(out, "]");
}
