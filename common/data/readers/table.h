/* Reads two columns of a CSV or TSV file, row by row. The file and the column names are borrowed
 * until the table is closed. A faulty row is BAD_INPUT, with its line. */
#pragma once

#include "common/base/rows.h"
#include "common/data/readers/text_file.h"

typedef struct {
    TextFile *source;
    const char *const *names;
    char delimiter;
    bool headed;
    size_t columns[2], width; /* of the header, or else of the first row */
    int64_t padding;          /* empty fields beyond that, which every row must have alike */
    int64_t line;             /* where the last row began */
    Rows fields;              /* of that row */
    bool ragged;              /* a row has had fewer fields than that width */
    int64_t doubtful_line;    /* of the first TSV row that could be two; or 0 */
} Table;

/* Finds the header, and with it the delimiter. Names that are both numbers count columns from 1, in
 * a table with no header. */
bool table_open(Table *table, TextFile *source, const char *const names[2], Error *error);
void table_close(Table *table);

/* The next row that is not blank; its fields last until the one after. At the end, `fields[0].data`
 * is NULL. */
bool table_next(Table *table, Bytes fields[2], Error *error);
