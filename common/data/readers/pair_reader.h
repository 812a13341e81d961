/* Reads sentence pairs from tables, JSON Lines, or two files with a sentence on each line. The
 * files are borrowed until the reader is closed. Faulty input is BAD_INPUT, with its file and
 * line. */
#pragma once

#include "common/data/readers/json_lines.h"
#include "common/data/readers/table.h"

typedef struct {
    const Inputs *inputs;
    const char *columns[2];
    bool aligned;    /* the inputs go in twos */
    bool joins_rows; /* TSV lines that may be one row are, as in runs that earlier releases began */
} PairFiles;

/* Starts as {.files}. */
typedef struct {
    const PairFiles *files;
    size_t next;       /* of the inputs */
    int64_t completed; /* bytes of those that have been read */
    enum { READING_NOTHING, READING_TABLE, READING_JSON, READING_ALIGNED } reading;
    TextFile sources[2];
    int64_t last_filled[2]; /* of aligned files, the last line that was not blank */
    Table table;
    json_t *object;
} PairReader;

void pair_reader_close(PairReader *reader);

/* The sides last until the next call, and may be empty. At the end, `sides[0].data` is NULL. */
bool pair_reader_next(PairReader *reader, Bytes sides[2], Error *error);

/* The fraction of the input that has been read, or negative if that is not known. */
double pair_reader_share(const PairReader *reader);
