/* The regular expressions of a tokenizer.json, on PCRE2. They are written for Oniguruma, so what
 * PCRE2 would read otherwise is translated, or else refused as BAD_INPUT. Any number of threads may
 * use one, each with its own match. */
#pragma once

#include "common/base/buffer.h"

#include <errno.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Fails on a sound file that needs what is not implemented. The error's number tells it from a
 * damaged one. */
#define FAIL_UNSUPPORTED(error, ...)                                                               \
    (error_set(error, BAD_INPUT, __VA_ARGS__), (error)->number = ENOTSUP, false)

typedef pcre2_match_data RegexMatch;

/* Freeing is safe on {0}. */
typedef struct {
    pcre2_code *code;
    bool jit;
} Regex;

/* Both refuse a pattern that can match the empty string. */
bool regex_compile(Regex *regex, Bytes pattern, Error *error);
bool regex_compile_literal(Regex *regex, Bytes text, Error *error);
void regex_free(Regex *regex);

/* The first match from `from` on in valid UTF-8, as its two offsets. With none, both are the
 * text's size. */
bool regex_find(const Regex *regex, RegexMatch *match, Bytes text, size_t from, size_t span[2],
                Error *error);
