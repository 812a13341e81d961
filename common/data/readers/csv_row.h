/* Cuts one row of CSV or TSV into its fields. libcsv reads those that may be quoted. */
#pragma once

#include "common/base/rows.h"

#include <csv.h>

typedef enum {
    QUOTES_AS_CSV,   /* a field may be quoted, and a quote within one that is not is text */
    QUOTES_STRICTLY, /* as a program writes them: a quote is never text in a field that is not
                        quoted */
    QUOTES_AS_TEXT,
} Quotes;

typedef struct {
    char delimiter, newline;
    Quotes quotes;
    bool keeps_spaces; /* around a field that is not quoted */
} Dialect;

/* Starts as {0}. */
typedef struct {
    Rows fields;
    size_t size; /* of its text, with the line's end */
    struct csv_parser parser;
    bool has_parser, complete;
} CsvRow;

typedef enum { ROW_WHOLE, ROW_NEEDS_MORE, ROW_UNCLOSED, ROW_STRAY_QUOTE } RowStatus;

/* From the front of the text, which is `final` if none follows it. Running out of memory fails the
 * fields. */
RowStatus csv_row_parse(CsvRow *row, Dialect dialect, Bytes text, bool final);
void csv_row_free(CsvRow *row);

static inline size_t csv_row_width(const CsvRow *row) {
    return rows_count(&row->fields);
}

/* Empty beyond the last. */
static inline Bytes csv_row_field(const CsvRow *row, size_t index) {
    return index < csv_row_width(row) ? rows_at(&row->fields, index) : (Bytes){"", 0};
}

/* One past the last field that holds more than white space. */
size_t csv_row_filled(const CsvRow *row);
