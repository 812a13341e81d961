#include "common/base/json.h"

#include "common/base/files.h"
#include "common/base/text.h"

#include <math.h>

json_t *json_parse_object(Bytes text, const char *name, Error *error) {
    json_error_t detail;
    text = text_skip_bom(text);
    json_t *value = json_loadb(text.data, text.size, JSON_ALLOW_NUL, &detail);
    if (json_is_object(value)) return value;
    if (value)
        error_set(error, BAD_INPUT, "%s: expected a JSON object", path_short(name));
    else
        error_set(error, BAD_INPUT, "%s:%d: not valid JSON: %s", path_short(name), detail.line,
                  detail.text);
    json_decref(value);
    return NULL;
}

json_t *json_read_object(const char *path, Error *error) {
    Mapping file;
    if (!mapping_open(&file, path, error)) return NULL;
    json_t *value = json_parse_object(file.bytes, path, error);
    mapping_close(&file);
    return value;
}

bool json_check_version(const json_t *object, int version, const char *name, Error *error) {
    const int64_t found = json_get_integer(object, "version");
    return found == version ||
           FAIL(error, BAD_INPUT,
                "%s has format version %lld, and this Millrace reads version %d; use the release "
                "that wrote it, or a later one",
                path_short(name), (long long)found, version);
}

json_t *json_read_versioned(const char *path, int version, Error *error) {
    json_t *value = json_read_object(path, error);
    if (!value || json_check_version(value, version, path, error)) return value;
    json_decref(value);
    return NULL;
}

static int append_piece(const char *data, size_t size, void *out) {
    buffer_append(out, data, size);
    return 0;
}

void json_append(Buffer *out, const json_t *value, size_t flags) {
    if (json_dump_callback(value, append_piece, out, flags | JSON_REAL_PRECISION(15)) != 0)
        out->failed = true;
    buffer_append(out, "\n", 1);
}

bool json_write_new(const char *path, json_t *value, Error *error) {
    Buffer text = {0};
    json_append(&text, value, JSON_INDENT(2));
    bool ok = text.failed ? FAIL_MEMORY(error) : file_replace(path, buffer_bytes(&text), error);
    buffer_free(&text);
    json_decref(value);
    return ok;
}

const char *json_get_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t json_get_integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

double json_get_real(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

uint64_t json_get_hash(const json_t *object, const char *key) {
    return strtoull(json_get_text(object, key), NULL, 16);
}
