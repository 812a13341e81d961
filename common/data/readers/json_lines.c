#include "common/data/readers/json_lines.h"

#include "common/base/text.h"

/* A brace, a name and a colon. What follows may be faulty, and is still not meant as prose. */
static bool starts_object(Bytes text) {
    if (!bytes_start_with(text, "{")) return false;
    text = text_trim(bytes_after(text, 1));
    if (!bytes_start_with(text, "\"")) return false;
    size_t end = 1;
    while (end < text.size && text.data[end] != '"') end += text.data[end] == '\\' ? 2 : 1;
    return end < text.size && bytes_start_with(text_trim(bytes_after(text, end + 1)), ":");
}

/* One that fills the text, or that the next line follows with another. */
static bool starts_array(Bytes text, bool whole) {
    enum { LONGEST_ESCAPE = 12 };
    json_error_t detail = {0};
    json_auto_t *array =
        json_loadb(text.data, text.size,
                   JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &detail);
    const Bytes rest = bytes_after(text, (size_t)detail.position);
    if (!array) return !whole && rest.size <= LONGEST_ESCAPE;
    return rest.size == 0 || bytes_start_with(rest, "\n[") || bytes_start_with(rest, "\r\n[");
}

JsonStart json_start(Bytes start, bool whole) {
    const Bytes text = text_trim(start);
    Bytes inner = text;
    while (bytes_start_with(inner, "[")) inner = text_trim(bytes_after(inner, 1));
    if (inner.size == text.size) return starts_object(text) ? STARTS_AS_OBJECT : STARTS_AS_TEXT;
    return starts_object(inner) || starts_array(text, whole) ? STARTS_AS_ARRAY : STARTS_AS_TEXT;
}

static const char *remedy(Bytes line, const char *cause) {
    if (strstr(cause, "'NaN'")) return "; JSON has no NaN, so pass the file through: jq -c .";
    if (bytes_start_with(line, "["))
        return "; turn one JSON array into JSON Lines with: jq -c '.[]'";
    return bytes_equal(line, "{") ? "; put each object on one line with: jq -c ." : "";
}

json_t *json_line_parse(Bytes line, Error *error) {
    json_error_t detail = {0};
    line = text_skip_bom(line);
    if (!json_check_values(line, error)) return NULL;
    json_t *value =
        json_loadb(line.data, line.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &detail);
    if (json_is_object(value)) return value;
    error_set(error, BAD_INPUT, "not a JSON object on one line%s%s%s", value ? "" : ": ",
              value ? "" : detail.text, remedy(text_trim(line), detail.text));
    json_decref(value);
    return NULL;
}

static json_t *field(json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    for (void *at = json_object_iter(object); !value && at; at = json_object_iter_next(object, at))
        if (strcasecmp(json_object_iter_key(at), name) == 0) value = json_object_iter_value(at);
    return value;
}

bool json_line_text(json_t *object, const char *name, Bytes *text, Error *error) {
    const json_t *value = field(object, name);
    const char *dot = strchr(name, '.');
    char *outer = !value && dot ? strndup(name, (size_t)(dot - name)) : NULL;
    if (outer) value = field(field(object, outer), dot + 1);
    free(outer);
    *text = json_is_string(value) ? (Bytes){json_string_value(value), json_string_length(value)}
                                  : (Bytes){"", 0};
    return json_is_string(value) || json_is_null(value) ||
           FAIL(error, BAD_INPUT, value ? "'%s' is not a string" : "the object has no '%s'", name);
}
