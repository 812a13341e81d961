/* Reads the whole lines of a file that may still be growing, such as metrics.jsonl. A missing file
 * reads as empty. A line or a row belongs to the reader, and is valid until the next is read. A
 * read error looks like the end of the file until line_reader_check reports it. */
#pragma once

#include "common/base/json.h"
#include "common/base/path.h"

typedef struct {
    Path path;
    FILE *file;     /* NULL until the file exists */
    int64_t offset; /* where the lines read so far end */
    char *line;
    size_t capacity;
    json_t *row;
    int error_number;
} LineReader;

/* Closing is safe on {0} and more than once, and keeps `offset` and the error. */
LineReader line_reader_open(const char *folder, const char *name);
void line_reader_close(LineReader *reader);
bool line_reader_check(const LineReader *reader, Error *error);

/* The next line, without its newline. False when there is none yet. */
bool line_reader_next(LineReader *reader, Bytes *line);

/* The next record that starts before offset `limit`, or NULL. Skips lines that are not records. */
json_t *line_reader_next_row(LineReader *reader, int64_t limit);
