#include "common/base/number.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NUMBER = 64 };

/* Copies a number's characters, less the underscores between its digits. */
static bool plain_number(const char *text, char plain[LONGEST_NUMBER]) {
    size_t size = strlen(text), used = 0;
    if (size == 0 || size >= LONGEST_NUMBER || strspn(text, "0123456789_+-.eE") < size)
        return false;
    for (size_t i = 0; i <= size; i++) {
        bool separator = text[i] == '_' && i > 0 && isdigit((unsigned char)text[i - 1]) &&
                         isdigit((unsigned char)text[i + 1]);
        if (!separator) plain[used++] = text[i];
    }
    return true;
}

bool text_to_real(const char *text, double *value) {
    char plain[LONGEST_NUMBER], *end;
    if (!plain_number(text, plain)) return false;
    *value = strtod(plain, &end);
    return *end == '\0' && isfinite(*value);
}

bool text_to_integer(const char *text, int64_t *value) {
    char plain[LONGEST_NUMBER], *end;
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
    return label_format("%.*f %s", value < 9.95, value, units[unit]);
}

Label label_duration(double seconds) {
    const long s = lround(fmin(fmax(seconds, 0), 1e9));
    return s >= 3600 ? label_format("%ld:%02ld:%02ld", s / 3600, s / 60 % 60, s % 60)
                     : label_format("%ld:%02ld", s / 60, s % 60);
}

Label label_real(double value) {
    Label label;
    for (int digits = 15; digits <= 17; digits++) {
        label = label_format("%.*g", digits, value);
        if (strtod(label.text, NULL) == value) break;
    }
    /* YAML 1.1 readers take 1e-08 for a string, and 1.0e-08 for a number. */
    const char *exponent = strchr(label.text, 'e');
    if (!exponent || strchr(label.text, '.')) return label;
    return label_format("%.*s.0%s", (int)(exponent - label.text), label.text, exponent);
}

Label label_format(const char *format, ...) {
    Label label;
    va_list arguments;
    va_start(arguments, format);
    const int size = vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    assert(size >= 0 && (size_t)size < sizeof label.text);
    return label;
}

Label label_hash(uint64_t hash) {
    return label_format("%016" PRIx64, hash);
}
