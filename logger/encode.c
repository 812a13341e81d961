#include "logger/encode.h"

#include "common/base/text.h"

#include <math.h>

json_t *json_valid_text(Bytes text) {
    json_t *string = json_stringn(text.size > 0 ? text.data : "", text.size);
    if (string) return string;
    SCOPED(buffer_free) Buffer valid = {0};
    text_append_valid(&valid, text);
    return json_stringn(buffer_text(&valid), valid.size);
}

json_t *json_finite_number(double number) {
    return fabs(number) < 1e15 && number == floor(number) ? json_integer((json_int_t)number)
                                                          : json_real(number);
}

void json_append_value(Buffer *out, const json_t *value, size_t flags) {
    json_append(out, value, flags | JSON_COMPACT | JSON_ENCODE_ANY);
    if (!out->failed) out->data[--out->size] = '\0';
}

void markup_append_text(Buffer *out, const char *text) {
    SCOPED(buffer_free) Buffer visible = {0};
    text_append_visible(&visible, bytes_of(text), false);
    for (Bytes rest = buffer_bytes(&visible); rest.size > 0;) {
        int32_t code = text_next(&rest);
        if (code == '<' || code == '>' || code == '&' || code == '"')
            buffer_printf(out, "&#%d;", code);
        else /* XML has no place for these two. */
            text_append_character(out, code == 0xfffe || code == 0xffff ? -1 : code);
    }
    out->failed |= visible.failed;
}
