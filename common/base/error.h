/* How library code fails: it returns false (or NULL) and fills in an Error. Only `main` exits. */
#pragma once

#include <stdbool.h>

/* Also the exit status. The supervisor restarts none of these. */
typedef enum { FAILURE = 1, BAD_INPUT = 2, STOPPED = 143 } ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[1024]; /* one line: the thing, the cause and the remedy */
    int number;         /* errno, where a system call failed; else 0 */
} Error;

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

PRINTF_LIKE(3) void error_set(Error *error, ErrorKind kind, const char *format, ...);

/* Appends ": " and the text of errno. */
PRINTF_LIKE(3) void error_set_errno(Error *error, ErrorKind kind, const char *format, ...);

/* Puts "context: " before the message. */
PRINTF_LIKE(2) void error_prefix(Error *error, const char *format, ...);

/* For `return FAIL(...)`. Macros, so that static analysis sees the false. */
#define FAIL(...) (error_set(__VA_ARGS__), false)
#define FAIL_ERRNO(...) (error_set_errno(__VA_ARGS__), false)
#define FAIL_WITHIN(...) (error_prefix(__VA_ARGS__), false)
#define FAIL_MEMORY(error) FAIL(error, FAILURE, "out of memory")

/* Prints the message to standard error, and returns the exit status. */
int error_report(const Error *error);

/* Prints one line to standard error, with control codes made visible. */
PRINTF_LIKE(1) void say(const char *format, ...);
