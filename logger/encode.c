#include "logger/encode.h"

#include "common/base/text.h"

#include <math.h>

json_t *json_valid_text(Bytes text) {
    json_t *string = json_stringn(text.size > 0 ? text.data : "", text.size);
    if (string) return string;
    Buffer valid = {0};
    text_append_valid(&valid, text);
    string = json_stringn(buffer_text(&valid), valid.size);
    buffer_free(&valid);
    return string;
}

/* With this many of its digits after a point, less the zeros that end them. */
static void append_decimal(Buffer *out, bool negative, uint64_t digits, int decimals) {
    char text[32], *const end = text + sizeof text, *start = end;
    for (; decimals > 1 && digits % 10 == 0; decimals--) digits /= 10;
    for (int place = -decimals; place <= 0 || digits > 0; place++, digits /= 10) {
        if (place == 0 && decimals > 0) *--start = '.';
        *--start = (char)('0' + digits % 10);
    }
    if (negative) *--start = '-';
    buffer_append(out, start, (size_t)(end - start));
}

/* Fifteen digits, for the sizes that need no exponent: printf would be a third of the logger's
 * work. The scale is exact, so the product errs by less than the gap from it to the nearest half,
 * unless it is one; that case is left to the library with the rest. */
static bool append_real(Buffer *out, double value) {
    const double size = fabs(value);
    if (size < 1e-4 || size >= 1e13) return false;
    int decimals = 2;
    double scale = 100;
    for (; size * scale < 1e14; decimals++) scale *= 10;
    const double scaled = size * scale, whole = floor(scaled);
    if (scaled - whole == 0.5) return false;
    append_decimal(out, value < 0, (uint64_t)whole + (scaled - whole > 0.5), decimals);
    return true;
}

void json_append_value(Buffer *out, const json_t *value) {
    if (json_is_integer(value) && json_integer_value(value) >= 0) {
        append_decimal(out, false, (uint64_t)json_integer_value(value), 0);
    } else if (!json_is_real(value) || !append_real(out, json_real_value(value))) {
        json_append(out, value, JSON_COMPACT | JSON_ENCODE_ANY);
        if (!out->failed) out->data[--out->size] = '\0';
    }
}

static void append_key(Buffer *out, const char *key) {
    size_t plain = 0;
    while ((unsigned char)key[plain] >= ' ' && key[plain] != '"' && key[plain] != '\\') plain++;
    if (key[plain]) {
        json_t *string = json_string(key);
        json_append_value(out, string);
        json_decref(string);
        return;
    }
    buffer_append(out, "\"", 1);
    buffer_append(out, key, plain);
    buffer_append(out, "\"", 1);
}

void json_append_row(Buffer *out, json_t *row) {
    const char *key;
    const json_t *value;
    size_t count = 0;
    buffer_append(out, "{", 1);
    json_object_foreach (row, key, value) {
        if (count++ > 0) buffer_append(out, ", ", 2);
        append_key(out, key);
        buffer_append(out, ": ", 2);
        json_append_value(out, value);
    }
    buffer_append(out, "}\n", 2);
}

void json_append_text(Buffer *out, Bytes text) {
    buffer_append(out, "\"", 1);
    while (text.size > 0) {
        int32_t code = text_next(&text);
        if (code == '"' || code == '\\')
            buffer_append(out, (char[]){'\\', (char)code}, 2);
        else if (code == '\n')
            buffer_append(out, "\\n", 2);
        else if ((code >= 0 && code < ' ') || code == '<')
            buffer_printf(out, "\\u%04x", (unsigned)code);
        else
            text_append_character(out, code);
    }
    buffer_append(out, "\"", 1);
}
