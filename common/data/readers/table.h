/* Reads some columns of a CSV or TSV file, row by row: one of text, two or three of pairs, or those
 * that a conversation may lie in. The file is borrowed until the table is closed, and its options
 * name the columns. A fault is BAD_INPUT, with its line. */
#pragma once

#include "common/data/readers/conversation_shapes.h"
#include "common/data/readers/text_file.h"
#include "common/data/readers/tsv_quotes.h"

typedef struct {
    TextFile *source;
    Dialect dialect;
    bool headed;
    bool guarded; /* its header is that of `mine`, so cells lose their guard against formulas */
    bool spaced;  /* the header has a space after a delimiter, so such spaces are not text */
    bool keeps_empty_rows; /* the caller may set it, where each row's place matters */
    bool undecided;        /* it is TSV, and no quote has come yet */
    TsvShape shape;        /* of its rows until then */
    int count;
    const char *names[MOST_MEMBERS];
    size_t columns[MOST_MEMBERS]; /* one for each name; SIZE_MAX where the table lacks it */
    size_t width;                 /* of the header, or else of the first row */
    int64_t padding;              /* empty fields beyond that, which every row must have alike */
    int64_t line;                 /* where the last row began */
    CsvRow row, unquoted[MOST_PAIR_FIELDS];
    Buffer record;
} Table;

/* Finds the header, and with it the delimiter. Names that are all numbers count columns from 1, in
 * a table with no header. Closing is safe after a failure, and on {0}. */
bool table_open(Table *table, TextFile *source, Error *error);
void table_close(Table *table);

/* Whether the header has it. Only until the first row is read. */
bool table_has_column(const Table *table, const char *name);

/* The next row that is not blank; its fields are valid UTF-8, and last until the one after. At the
 * end, `fields[0].data` is NULL. After a failure that sets `faulty`, the next row can be read.
 * Of conversations, the one field is a record of the cells by name, for json_document_parse. */
bool table_next_row(Table *table, Bytes fields[MOST_PAIR_FIELDS], bool *faulty, Error *error);

/* The same, but bad rows are skipped if the options say so. */
bool table_next(Table *table, Bytes fields[MOST_PAIR_FIELDS], BadRows *bad, Error *error);
