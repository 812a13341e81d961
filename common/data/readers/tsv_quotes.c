#include "common/data/readers/tsv_quotes.h"

#include "common/base/text.h"

/* What the rows show when they are read as a program would have quoted them. */
typedef struct {
    int64_t broken;  /* rows that no program wrote so */
    int64_t escapes; /* rows with a doubled quote in a field, or a tab or line break that is no
                        row's end */
    bool joins;      /* a row spans lines that could each be a row */
    int64_t
        for_commas; /* fields that are quoted, as a spreadsheet does those with a comma; or -1 */
} Evidence;

static bool could_be_rows(Bytes text, TsvShape shape) {
    while (text.size > 0) {
        const char *end = memchr(text.data, shape.newline, text.size);
        const Bytes line = {text.data, end ? (size_t)(end - text.data) + 1 : text.size};
        const size_t fields = (size_t)text_count(line, '\t') + 1;
        if (text_trim(line).size > 0 && (fields < shape.needed || fields > shape.width))
            return false;
        text = bytes_after(text, line.size);
    }
    return true;
}

static void weigh(Evidence *e, const CsvRow *row, Bytes text, TsvShape shape) {
    const Bytes content = buffer_bytes(&row->fields.data);
    const bool spans = text_count(content, shape.newline) > 0;
    const bool joins = spans && could_be_rows(text, shape);
    e->joins |= joins;
    /* An empty field is quoted where its row would otherwise be a blank line. */
    e->escapes += shape.width == 1 && content.size == 0 && text_count(text, '"') > 0;
    e->escapes +=
        text_count(content, '"') > 0 || (!joins && (spans || text_count(content, '\t') > 0));
    int64_t with_commas = 0;
    for (size_t i = 0; i < csv_row_width(row); i++)
        with_commas += text_count(csv_row_field(row, i), ',') > 0;
    if (e->for_commas >= 0)
        e->for_commas = 2 * with_commas == text_count(text, '"') ? e->for_commas + with_commas : -1;
}

TsvQuoting tsv_quoting_of(Bytes rows, bool final, TsvShape shape, CsvRow *row) {
    /* Fewer could be sentences in quotation marks that happen to have a comma. */
    enum { ENOUGH_FOR_COMMAS = 4 };
    const Dialect dialect = {
        .delimiter = '\t', .newline = shape.newline, .quotes = QUOTES_STRICTLY};
    Evidence e = {.broken = shape.short_rows, .for_commas = shape.bare_commas ? -1 : 0};
    for (RowStatus status;
         rows.size > 0 && (status = csv_row_parse(row, dialect, rows, final)) != ROW_NEEDS_MORE;) {
        const size_t filled = csv_row_filled(row);
        const bool broken =
            status != ROW_WHOLE || filled > shape.width ||
            (filled > 0 &&
             (csv_row_width(row) < shape.width ||
              (shape.row_width >= shape.width && csv_row_width(row) != shape.row_width)));
        e.broken += broken;
        if (!broken) weigh(&e, row, (Bytes){rows.data, row->size}, shape);
        rows = bytes_after(rows, row->size);
    }
    if (e.broken > 0) return e.escapes >= e.broken ? TSV_AMBIGUOUS : TSV_PLAIN;
    if (e.escapes > 0) return TSV_QUOTED;
    if (e.joins) return TSV_AMBIGUOUS;
    return e.for_commas <= 0                  ? TSV_PLAIN
           : e.for_commas < ENOUGH_FOR_COMMAS ? TSV_AMBIGUOUS
                                              : TSV_QUOTED;
}
