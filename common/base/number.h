/* Parsing numbers as people write them, and formatting them for messages. */
#pragma once

#include "common/base/error.h"

/* Decimal only; 2_000 and 1e3 are numbers, and "nan" and "inf" are not. */
bool text_to_real(const char *text, double *value);
bool text_to_integer(const char *text, int64_t *value);

/* Short strings, returned by value so that they can go straight into a printf. */
typedef struct {
    char text[384];
} Label;

/* For text whose length the program bounds: it asserts that all of it fits. A user's text goes into
 * a Buffer. */
PRINTF_LIKE(1) Label label_format(const char *format, ...);

Label label_count(int64_t count);     /* 1,003,854 */
Label label_bytes(uint64_t bytes);    /* 41 MB */
Label label_duration(double seconds); /* 1:05, 2:00:31 */
Label label_real(double value);       /* the fewest digits that read back exactly */
Label label_hash(uint64_t hash);      /* 16 hexadecimal digits */
