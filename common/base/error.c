#include "common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append_cause(Error *error, const char *cause) {
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used, ": %s", cause);
}

#define FORMAT_INTO(array, format)                                                                 \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(array, sizeof(array), format, arguments);                                        \
        va_end(arguments);                                                                         \
    } while (0)

void error_set(Error *error, ErrorKind kind, const char *format, ...) {
    error->kind = kind;
    error->number = 0;
    FORMAT_INTO(error->message, format);
}

void error_set_errno(Error *error, ErrorKind kind, const char *format, ...) {
    error->number = errno;
    const char *cause = strerror(errno);
    error->kind = kind;
    FORMAT_INTO(error->message, format);
    append_cause(error, cause);
}

void error_prefix(Error *error, const char *format, ...) {
    Error cause = *error;
    FORMAT_INTO(error->message, format);
    append_cause(error, cause.message);
}
