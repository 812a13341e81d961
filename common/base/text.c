#include "common/base/text.h"

#include <ctype.h>
#include <utf8proc.h>

enum { REPLACEMENT = 0xfffd, LONGEST_WORD = 64 };

int32_t text_next(Bytes *text) {
    int32_t code = (unsigned char)text->data[0];
    utf8proc_ssize_t size = 1;
    if (code >= 0x80)
        size = utf8proc_iterate((const uint8_t *)text->data, (utf8proc_ssize_t)text->size, &code);
    size_t taken = size > 0 ? (size_t)size : 1;
    text->data += taken;
    text->size -= taken;
    return size > 0 ? code : -1;
}

void text_append_character(Buffer *out, int32_t code) {
    uint8_t encoded[4];
    buffer_append(out, encoded,
                  (size_t)utf8proc_encode_char(code < 0 ? REPLACEMENT : code, encoded));
}

Bytes text_skip_bom(Bytes text) {
    bool marked = text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0;
    return marked ? (Bytes){text.data + 3, text.size - 3} : text;
}

void text_append_valid(Buffer *out, Bytes text) {
    while (text.size > 0) text_append_character(out, text_next(&text));
}

void text_append_visible(Buffer *out, Bytes text, bool keep_newlines) {
    while (text.size > 0) {
        int32_t code = text_next(&text);
        bool control = code >= 0 && utf8proc_category(code) == UTF8PROC_CATEGORY_CC;
        if (!control || code == '\t' || (code == '\n' && keep_newlines))
            text_append_character(out, code);
        else if (code == '\n')
            buffer_printf(out, "\\n");
        else
            buffer_printf(out, "\\x%02x", (unsigned)code);
    }
}

int text_distance(const char *a, const char *b) {
    int row[LONGEST_WORD + 1], length = (int)strnlen(b, LONGEST_WORD);
    for (int j = 0; j <= LONGEST_WORD; j++) row[j] = j;
    for (int i = 0; a[i] && i < LONGEST_WORD; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int best =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            if (row[j] + 1 < best) best = row[j] + 1;
            row[j] = row[j - 1] + 1 < best ? row[j - 1] + 1 : best;
        }
    }
    return row[length];
}
