/* Reads the whole lines of a file that may still be growing. */
#pragma once

#include "common/base/json.h"
#include "common/base/path.h"

#include <stdio.h>

typedef struct {
    Path path;
    FILE *file;     /* NULL until the file exists */
    int64_t offset; /* where the lines read so far end */
    char *line;
    size_t capacity;
    int cause; /* errno of a failed read */
} Lines;

/* A missing file reads as empty. Closing is safe on {0}. */
void lines_open(Lines *lines, const char *path);
void lines_close(Lines *lines);

/* The next line, without its newline and valid until the next call. False when there is none yet.
 */
bool lines_next(Lines *lines, Bytes *line);

/* The next record of a journal that starts before `limit`, for the caller to release, or NULL.
 * Passes over lines that are not records. */
json_t *lines_next_row(Lines *lines, int64_t limit);

/* Fails if a read did. */
bool lines_check(const Lines *lines, Error *error);
