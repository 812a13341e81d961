/* Reads one or two columns of a CSV or TSV file, row by row. The file is borrowed until the table
 * is closed, and its options name the columns. A fault is BAD_INPUT, with its line. */
#pragma once

#include "common/data/readers/text_file.h"
#include "common/data/readers/tsv_quotes.h"

typedef struct {
    TextFile *source;
    Dialect dialect;
    bool headed;
    bool spaced; /* the header has a space after a delimiter, so such spaces are not text */
    bool keeps_empty_rows; /* the caller may set it, where each row's place matters */
    bool undecided;        /* it is TSV, and no quote has come yet */
    TsvShape shape;        /* of its rows until then */
    int count;
    size_t columns[2], width; /* of the header, or else of the first row */
    int64_t padding;          /* empty fields beyond that, which every row must have alike */
    int64_t line;             /* where the last row began */
    CsvRow row, unquoted[2];
} Table;

/* Finds the header, and with it the delimiter. Names that are all numbers count columns from 1, in
 * a table with no header. Closing is safe after a failure, and on {0}. */
bool table_open(Table *table, TextFile *source, Error *error);
void table_close(Table *table);

/* The next row that is not blank; its fields are valid UTF-8, and last until the one after. At the
 * end, `fields[0].data` is NULL. After a failure that sets `faulty`, the next row can be read. */
bool table_next_row(Table *table, Bytes fields[2], bool *faulty, Error *error);

/* The same, but bad rows are skipped if the options say so. */
bool table_next(Table *table, Bytes fields[2], BadRows *bad, Error *error);
