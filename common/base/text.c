#include "common/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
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

/* Copies a number's characters, less the underscores between its digits. */
static bool plain_number(const char *text, char plain[LONGEST_WORD]) {
    size_t size = strlen(text), used = 0;
    if (size == 0 || size >= LONGEST_WORD || strspn(text, "0123456789_+-.eE") < size) return false;
    for (size_t i = 0; i <= size; i++) {
        bool separator = text[i] == '_' && i > 0 && isdigit((unsigned char)text[i - 1]) &&
                         isdigit((unsigned char)text[i + 1]);
        if (!separator) plain[used++] = text[i];
    }
    return true;
}

bool text_to_real(const char *text, double *value) {
    char plain[LONGEST_WORD], *end;
    if (!plain_number(text, plain)) return false;
    *value = strtod(plain, &end);
    return *end == '\0' && isfinite(*value);
}

bool text_to_integer(const char *text, int64_t *value) {
    char plain[LONGEST_WORD], *end;
    if (!plain_number(text, plain)) return false;
    errno = 0;
    *value = strtoll(plain, &end, 10);
    if (*end == '\0') return errno == 0;
    /* With an exponent only: "2.000" is two thousand in much of the world. */
    double real;
    if (!strpbrk(text, "eE") || !text_to_real(text, &real) || real != floor(real) ||
        fabs(real) > 0x1p53)
        return false;
    *value = (int64_t)real;
    return true;
}

Label label_count(int64_t count) {
    Label label;
    char digits[24], *out = label.text;
    int size = snprintf(digits, sizeof digits, "%" PRId64, count);
    for (int i = 0; i < size; i++) {
        if (i > (count < 0) && (size - i) % 3 == 0) *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return label;
}

Label label_bytes(uint64_t bytes) {
    static const char *const units[] = {"kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes / 1e3;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < LENGTH(units); unit++) value /= 1e3;
    Label label;
    snprintf(label.text, sizeof label.text, "%.*f %s", value < 9.95, value, units[unit]);
    return label;
}

Label label_duration(double seconds) {
    Label label;
    long s = lround(fmin(fmax(seconds, 0), 1e9));
    if (s >= 3600)
        snprintf(label.text, sizeof label.text, "%ld:%02ld:%02ld", s / 3600, s / 60 % 60, s % 60);
    else
        snprintf(label.text, sizeof label.text, "%ld:%02ld", s / 60, s % 60);
    return label;
}

Label label_real(double value) {
    Label label;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(label.text, sizeof label.text, "%.*g", digits, value);
        if (strtod(label.text, NULL) == value) break;
    }
    /* YAML 1.1 readers take 1e-08 for a string, and 1.0e-08 for a number. */
    char *exponent = strchr(label.text, 'e');
    if (exponent && !strchr(label.text, '.')) {
        memmove(exponent + 2, exponent, strlen(exponent) + 1);
        exponent[0] = '.';
        exponent[1] = '0';
    }
    return label;
}

Label label_hash(uint64_t hash) {
    Label label;
    snprintf(label.text, sizeof label.text, "%016" PRIx64, hash);
    return label;
}
