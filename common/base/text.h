/* UTF-8, and numbers as people write and read them. */
#pragma once

#include "common/base/buffer.h"

#include <stdint.h>

/* Takes one character off the front of non-empty text. Invalid UTF-8 gives -1 and takes a byte. */
int32_t text_next(Bytes *text);

void text_append_character(Buffer *out, int32_t code);

/* Without a leading byte-order mark. */
Bytes text_skip_bom(Bytes text);

/* Copies text, with U+FFFD in place of invalid bytes. */
void text_append_valid(Buffer *out, Bytes text);

/* The same for a terminal: control codes become escapes, except tabs and perhaps newlines. */
void text_append_visible(Buffer *out, Bytes text, bool keep_newlines);

/* The edit distance, ignoring case, for suggestions. */
int text_distance(const char *a, const char *b);

/* Decimal only; 2_000 and 1e3 are numbers, and "nan" and "inf" are not. */
bool text_to_real(const char *text, double *value);
bool text_to_integer(const char *text, int64_t *value);

/* Short strings, returned by value so that they can go straight into a printf. */
typedef struct {
    char text[48];
} Label;

Label label_count(int64_t count);     /* 1,003,854 */
Label label_bytes(uint64_t bytes);    /* 41 MB */
Label label_duration(double seconds); /* 1:05, 2:00:31 */
Label label_real(double value);       /* the fewest digits that read back exactly */
Label label_hash(uint64_t hash);      /* 16 hexadecimal digits */
