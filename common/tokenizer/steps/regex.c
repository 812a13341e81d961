#include "common/tokenizer/steps/regex.h"

#include <ctype.h>

/* PCRE2's \s has U+180E too, and its \w lacks the marks. */
static const struct {
    char letter;
    const char *members;
} classes[] = {
    {'s', "\\t-\\r\\x{85}\\p{Z}"},
    {'w', "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}"},
};

static size_t translate_escape(Bytes rest, bool in_class, Buffer *out) {
    const int letter = (unsigned char)rest.data[1];
    for (size_t i = 0; i < LENGTH(classes); i++) {
        if (tolower(letter) != classes[i].letter || (in_class && isupper(letter))) continue;
        buffer_printf(out, "%s%s%s",
                      in_class          ? ""
                      : isupper(letter) ? "[^"
                                        : "[",
                      classes[i].members, in_class ? "" : "]");
        return 2;
    }
    const char *end = strchr("pPx", letter) && bytes_start_with(bytes_after(rest, 2), "{")
                          ? memchr(rest.data, '}', rest.size)
                          : NULL;
    const size_t size = end ? (size_t)(end - rest.data) + 1 : 2;
    /* To PCRE2, \p{Han} also has what other scripts share with that one. */
    if (letter != 'x' && size > strlen("\\p{Lu}"))
        buffer_printf(out, "\\%c{sc:%.*s", letter, (int)size - 3, rest.data + 3);
    else
        buffer_append(out, rest.data, size);
    return size;
}

/* What both libraries accept, each with another meaning. NULL if the text starts with none. */
static const char *foreign_syntax(Bytes rest, bool in_class) {
    static const char *const inside[] = {"\\h", "\\H", "\\v", "[", "&&"};
    static const char *const outside[] = {"\\h", "\\H", "\\v", "}+", "(?m"};
    for (size_t i = 0; i < LENGTH(inside); i++)
        if (bytes_start_with(rest, (in_class ? inside : outside)[i]))
            return (in_class ? inside : outside)[i];
    return NULL;
}

static bool translate(Bytes pattern, Buffer *out, Error *error) {
    bool in_class = false;
    for (size_t size; pattern.size > 0; pattern = bytes_after(pattern, size)) {
        const char *foreign = foreign_syntax(pattern, in_class), first = *pattern.data;
        if (foreign)
            return FAIL_UNSUPPORTED(error, "its pattern has '%s'%s, which is not supported",
                                    foreign, in_class ? " within brackets" : "");
        if (first == '\\' && pattern.size > 1) {
            size = translate_escape(pattern, in_class, out);
            continue;
        }
        in_class = first == '[' || (in_class && first != ']');
        buffer_append(out, &first, size = 1);
    }
    return buffer_check(out, error);
}

static bool compile(Regex *regex, Bytes pattern, uint32_t options, Error *error) {
    int code;
    size_t place;
    regex->code = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.size, PCRE2_UTF | options, &code,
                                &place, NULL);
    if (!regex->code) {
        PCRE2_UCHAR cause[200];
        pcre2_get_error_message(code, cause, sizeof cause);
        return FAIL_UNSUPPORTED(error, "its pattern is not supported: %s", (const char *)cause);
    }
    /* Where there is no compiler for this processor, the pattern is interpreted. */
    regex->jit = pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE) == 0;
    uint32_t matches_empty = 0;
    pcre2_pattern_info(regex->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    return !matches_empty ||
           FAIL_UNSUPPORTED(error,
                            "its pattern can match the empty string, which is not supported");
}

bool regex_compile(Regex *regex, Bytes pattern, Error *error) {
    SCOPED(buffer_free) Buffer translated = {0};
    return translate(pattern, &translated, error) &&
           compile(regex, buffer_bytes(&translated),
                   PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, error);
}

bool regex_compile_literal(Regex *regex, Bytes text, Error *error) {
    return compile(regex, text, PCRE2_LITERAL, error);
}

void regex_free(Regex *regex) {
    pcre2_code_free(regex->code);
}

bool regex_find(const Regex *regex, RegexMatch *match, Bytes text, size_t from, size_t span[2],
                Error *error) {
    const PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    int found = regex->jit ? pcre2_jit_match(regex->code, subject, text.size, from, 0, match, NULL)
                           : PCRE2_ERROR_JIT_STACKLIMIT;
    /* The interpreter backtracks on the heap, so a long repetition fits. */
    if (found == PCRE2_ERROR_JIT_STACKLIMIT)
        found = pcre2_match(regex->code, subject, text.size, from,
                            PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, match, NULL);
    const size_t *offsets = pcre2_get_ovector_pointer(match);
    span[0] = found >= 0 ? offsets[0] : text.size;
    span[1] = found >= 0 ? offsets[1] : text.size;
    return found == PCRE2_ERROR_NOMATCH || (found >= 0 && span[0] >= from && span[1] > span[0]) ||
           FAIL(error, BAD_INPUT, "the tokenizer's pattern backtracks too far on this text");
}
