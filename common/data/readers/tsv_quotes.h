/* Tells whether the quotation marks in a TSV file are text or quoting. Most TSV has no quoting, but
 * pandas, Python's csv module and spreadsheets quote fields as in CSV. */
#pragma once

#include "common/data/readers/csv_row.h"

typedef struct {
    size_t width;     /* of the header */
    size_t row_width; /* of the rows so far, which may end in empty fields; or 0 */
    size_t needed;    /* the fields that a row must have to hold the columns that are read */
    char newline;
    bool bare_commas, short_rows; /* an earlier row had a comma outside quotes, or lacked fields */
} TsvShape;

typedef enum { TSV_PLAIN, TSV_QUOTED, TSV_AMBIGUOUS } TsvQuoting;

/* From the rows that begin with the first that has a quote. `row` is scratch. */
TsvQuoting tsv_quoting_of(Bytes rows, bool final, TsvShape shape, CsvRow *row);
