#include "common/data/readers/csv_row.h"

#include "common/base/text.h"

static void add_field(void *data, size_t size, void *row) {
    rows_add(&((CsvRow *)row)->fields, (Bytes){data, size});
}

static void end_row(int terminator, void *row) {
    (void)terminator;
    ((CsvRow *)row)->complete = true;
}

static int is_line_feed(unsigned char byte) {
    return byte == '\n';
}

static int is_return(unsigned char byte) {
    return byte == '\r';
}

static int is_space_or_return(unsigned char byte) {
    return byte == ' ' || byte == '\r';
}

static int is_nothing(unsigned char byte) {
    (void)byte;
    return false;
}

static int is_space(unsigned char byte) {
    return byte == ' ';
}

static void start(CsvRow *row, Dialect d) {
    enum { GROWTH = 64 << 10 };
    struct csv_parser *parser = &row->parser;
    if (!row->has_parser) csv_init(parser, 0);
    row->has_parser = true;
    /* Without the strict options, this only forgets the last row. */
    csv_set_opts(parser, 0);
    csv_fini(parser, NULL, NULL, NULL);
    csv_set_blk_size(parser, GROWTH);
    csv_set_delim(parser, (unsigned char)d.delimiter);
    csv_set_term_func(parser, d.newline == '\r' ? is_return : is_line_feed);
    csv_set_space_func(parser, d.newline == '\r'
                                   ? (d.keeps_spaces ? is_nothing : is_space)
                                   : (d.keeps_spaces ? is_return : is_space_or_return));
}

/* Feeds a line. libcsv is either strict about all stray quotes or about none, but only one within a
 * quoted field can join rows. */
static bool feed(CsvRow *row, Dialect d, Bytes line) {
    struct csv_parser *parser = &row->parser;
    for (;;) {
        csv_set_opts(parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
        line = bytes_after(line, csv_parse(parser, line.data, line.size, add_field, end_row, row));
        if (line.size == 0) return true;
        row->fields.data.failed |= csv_error(parser) != CSV_EPARSE;
        if (row->fields.data.failed || parser->quoted || d.quotes == QUOTES_STRICTLY) return false;
        csv_set_opts(parser, 0);
        line = bytes_after(line, csv_parse(parser, line.data, 1, add_field, end_row, row));
    }
}

static void split(CsvRow *row, Dialect d, Bytes line) {
    while (line.size > 0 &&
           (line.data[line.size - 1] == d.newline || line.data[line.size - 1] == '\r'))
        line.size--;
    for (const char *end; (end = memchr(line.data, d.delimiter, line.size));
         line = bytes_after(line, (size_t)(end - line.data) + 1))
        rows_add(&row->fields, (Bytes){line.data, (size_t)(end - line.data)});
    rows_add(&row->fields, line);
    row->complete = true;
}

RowStatus csv_row_parse(CsvRow *row, Dialect d, Bytes text, bool final) {
    rows_clear(&row->fields);
    row->complete = false;
    if (d.quotes != QUOTES_AS_TEXT) start(row, d);
    for (row->size = 0; !row->complete && row->size < text.size;) {
        Bytes line = bytes_after(text, row->size);
        const char *end = memchr(line.data, d.newline, line.size);
        if (!end && !final) return ROW_NEEDS_MORE;
        if (end) line.size = (size_t)(end - line.data) + 1;
        row->size += line.size;
        if (d.quotes == QUOTES_AS_TEXT)
            split(row, d, line);
        else if (!feed(row, d, line))
            return ROW_STRAY_QUOTE;
    }
    if (row->complete || (final && text.size == 0)) return ROW_WHOLE;
    if (!final) return ROW_NEEDS_MORE;
    return csv_fini(&row->parser, add_field, end_row, row) == 0 ? ROW_WHOLE : ROW_UNCLOSED;
}

void csv_row_free(CsvRow *row) {
    if (row->has_parser) csv_free(&row->parser);
    rows_free(&row->fields);
    row->has_parser = false;
}

size_t csv_row_filled(const CsvRow *row) {
    size_t count = csv_row_width(row);
    while (count > 0 && text_trim(csv_row_field(row, count - 1)).size == 0) count--;
    return count;
}
