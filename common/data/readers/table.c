#include "common/data/readers/table.h"

#include "common/base/number.h"
#include "common/base/text.h"

#include <inttypes.h>

/* How far a title may push the header down. */
enum { HEADER_ROWS = 50 };

/* A quote that is never closed is found out this far on. */
enum { LONGEST_ROW = 8 << 20 };

static const char *column_name(const Table *t, int index) {
    return index == 0 ? first_field(t->source->options) : t->source->options->fields[index];
}

static size_t needed_fields(const Table *t) {
    return (t->columns[0] > t->columns[1] ? t->columns[0] : t->columns[1]) + 1;
}

/* A header of one column fits any delimiter, so the one that the file's name promises goes first.
 */
static const char *delimiters(const Table *t) {
    return t->count == 1 && TEXT_FILE_IS_NAMED(t->source, ".csv") ? ",\t;|" : "\t,;|";
}

static RowStatus parse_pending(Table *t) {
    return csv_row_parse(&t->row, t->dialect, text_file_pending(t->source), t->source->ended);
}

static bool names_column(const Table *t, size_t column, int index) {
    const Bytes field = text_trim(text_skip_bom(csv_row_field(&t->row, column)));
    return field.size == strlen(column_name(t, index)) &&
           strncasecmp(field.data, column_name(t, index), field.size) == 0;
}

/* How many columns of the row have this name; one of them is kept. */
static int find_column(Table *t, int index) {
    int count = 0;
    for (size_t i = 0; i < csv_row_width(&t->row); i++) {
        if (!names_column(t, i, index)) continue;
        t->columns[index] = i;
        count++;
    }
    return count;
}

static bool refuse_headless(const Table *t, const char *first_line, Error *error) {
    const char *name = text_file_name(t->source);
    if (t->count == 1)
        return FAIL(
            error, BAD_INPUT,
            "%s:1: no header with the column '%s' (the file begins '%s'); name another with "
            "--field or data.field, or give none there to read plain text",
            name, column_name(t, 0), first_line);
    return FAIL(
        error, BAD_INPUT,
        "%s:1: no header with the columns '%s' and '%s' (the file begins '%s'); name others "
        "with --src-column and --trg-column, or data.src_column and data.trg_column, or "
        "number them if there is no header; for a file of each language, use --pairs",
        name, column_name(t, 0), column_name(t, 1), first_line);
}

/* One name may also be a value, as "text" is in a column of types. The line before it, or the
 * first, is then as full a row, which no title is. */
static bool follows_rows(Table *t, const Rows *passed) {
    const size_t count = rows_count(passed), filled = csv_row_filled(&t->row);
    CsvRow *other = &t->unquoted[0];
    for (size_t i = 0; t->count == 1 && i < count; i++)
        if ((i + 1 == count || (i == 0 && filled > 1)) &&
            csv_row_parse(other, t->dialect, rows_at(passed, i), true) == ROW_WHOLE &&
            csv_row_filled(other) >= filled)
            return true;
    return false;
}

static bool find_header(Table *t, Error *error) {
    TextFile *source = t->source;
    Bytes line = text_file_pending(source);
    const Bytes shown = text_cut(text_trim((Bytes){line.data, strcspn(line.data, "\r\n")}), 100);
    const Label first = label_format("%.*s", (int)shown.size, shown.data);
    SCOPED(rows_free) Rows passed = {0};
    while (rows_count(&passed) < HEADER_ROWS && line.data) {
        for (const char *d = delimiters(t); *d; d++) {
            t->dialect.delimiter = *d;
            if (parse_pending(t) != ROW_WHOLE) continue;
            const int firsts = find_column(t, 0), seconds = t->count == 2 ? find_column(t, 1) : 1;
            if (firsts == 0 || seconds == 0 || follows_rows(t, &passed)) continue;
            if (firsts > 1 || seconds > 1)
                return FAIL(error, BAD_INPUT, "%s:%" PRId64 ": two columns are named '%s'",
                            text_file_name(source), source->line, column_name(t, firsts == 1));
            t->width = csv_row_width(&t->row);
            t->headed = true;
            /* A program that quotes its header quotes the rest. */
            t->undecided = !memchr(text_file_pending(source).data, '"', t->row.size);
            t->spaced = memmem(text_file_pending(source).data, t->row.size, (char[]){*d, ' '}, 2);
            text_file_take(source, t->row.size);
            return true;
        }
        if (!text_file_line(source, &line, error)) return false;
        rows_add(&passed, line);
        if (!rows_check(&passed, error)) return false;
    }
    return refuse_headless(t, first.text, error);
}

/* The fields that each of the first rows has; or 0 if they differ. */
static size_t steady_width(Table *t, Dialect dialect, int rows) {
    size_t width = 0;
    for (Bytes text = text_file_pending(t->source);
         rows > 0 && text.size > 0 &&
         csv_row_parse(&t->row, dialect, text, t->source->ended) == ROW_WHOLE;
         text = bytes_after(text, t->row.size)) {
        if (csv_row_filled(&t->row) == 0) continue;
        if (width > 0 && csv_row_width(&t->row) != width) return 0;
        width = csv_row_width(&t->row);
        rows--;
    }
    return width;
}

/* Sentences hold commas, so only a tab is believed on the evidence of one row. */
static bool find_delimiter(Table *t, Error *error) {
    int fitting = 0;
    for (const char *d = delimiters(t); *d && t->dialect.delimiter != '\t'; d++) {
        const Dialect tried = {.delimiter = *d,
                               .newline = t->dialect.newline,
                               .quotes = *d == '\t' ? QUOTES_AS_TEXT : QUOTES_AS_CSV};
        const size_t width = steady_width(t, tried, *d == '\t' ? 1 : HEADER_ROWS);
        if (width < needed_fields(t) || width < 2) continue;
        t->dialect.delimiter = *d;
        t->width = width;
        fitting++;
    }
    t->undecided = true;
    return fitting == 1 || FAIL(error, BAD_INPUT,
                                "%s:1: %s delimiter gives each of the first rows the same fields, "
                                "%zu or more; add a "
                                "header, and quote the fields that hold the delimiter",
                                text_file_name(t->source), fitting ? "more than one" : "no",
                                needed_fields(t) < 2 ? 2 : needed_fields(t));
}

/* pandas names columns 0, 1 and so on, after an unnamed index. A number could mean either. */
static bool check_no_numbered_header(Table *t, Error *error) {
    if (t->source->options->version_1 || parse_pending(t) != ROW_WHOLE) return true;
    const size_t width = csv_row_width(&t->row), first = csv_row_field(&t->row, 0).size == 0;
    bool numbered = width > first;
    for (size_t i = first; i < width; i++)
        numbered &= bytes_equal(csv_row_field(&t->row, i), label_format("%zu", i - first).text);
    return !numbered ||
           FAIL(error, BAD_INPUT,
                "%s:1: its header numbers the columns from 0, and they are counted from 1 here; "
                "name the columns, or remove the header",
                text_file_name(t->source));
}

bool table_open(Table *t, TextFile *source, Error *error) {
    const ReadOptions *options = source->options;
    *t = (Table){.source = source,
                 .dialect = {.newline = source->newline},
                 .count = field_count_of(options),
                 .padding = -1};
    if (text_trim(text_file_pending(source)).size == 0)
        return FAIL(error, BAD_INPUT, "%s is empty", text_file_name(source));
    bool numbered = true;
    for (int i = 0; i < t->count; i++) {
        int64_t number = 0;
        numbered &= text_to_integer(column_name(t, i), &number) && number >= 1;
        t->columns[i] = number >= 1 ? (size_t)number - 1 : 0;
    }
    if (!(numbered ? find_delimiter(t, error) && check_no_numbered_header(t, error)
                   : find_header(t, error)))
        return false;
    t->shape =
        (TsvShape){.width = t->width, .needed = needed_fields(t), .newline = source->newline};
    t->dialect.keeps_spaces = t->count == 1 && !t->spaced;
    t->undecided &= t->dialect.delimiter == '\t' && option_is_auto(options->quoting);
    if (t->undecided ||
        (!option_is_auto(options->quoting) && strcmp(options->quoting, "none") == 0))
        t->dialect.quotes = QUOTES_AS_TEXT;
    return true;
}

void table_close(Table *t) {
    csv_row_free(&t->row);
    for (size_t i = 0; i < LENGTH(t->unquoted); i++) csv_row_free(&t->unquoted[i]);
}

/* Up to the first quote, both readings of a TSV agree. The rows from there on decide. */
static bool decide_quoting(Table *t, Error *error) {
    TextFile *source = t->source;
    if (!text_file_fill(source, LONGEST_ROW / 2, error)) return false;
    const TsvQuoting quoting =
        tsv_quoting_of(text_file_pending(source), source->ended, t->shape, &t->row);
    t->undecided = false;
    t->dialect.quotes = quoting == TSV_PLAIN ? QUOTES_AS_TEXT : QUOTES_AS_CSV;
    return quoting != TSV_AMBIGUOUS || source->options->version_1 ||
           FAIL(error, BAD_INPUT,
                "%s:%" PRId64 ": the quotes from here on could be text, or quoting as in CSV; say "
                "which with --quoting or data.quoting: none or csv",
                text_file_name(source), source->line);
}

static bool parse_row(Table *t, RowStatus *status, Error *error) {
    TextFile *source = t->source;
    t->line = source->line;
    while ((*status = parse_pending(t)) == ROW_NEEDS_MORE &&
           text_file_pending(source).size <= LONGEST_ROW)
        if (!text_file_read_more(source, error)) return false;
    if (!t->undecided || *status != ROW_WHOLE) return rows_check(&t->row.fields, error);
    const Bytes text = {text_file_pending(source).data, t->row.size};
    if (text_count(text, '"') > 0) return decide_quoting(t, error) && parse_row(t, status, error);
    t->shape.bare_commas |= text_count(text, ',') > 0;
    if (csv_row_filled(&t->row) > 0) t->shape.row_width = csv_row_width(&t->row);
    t->shape.short_rows |= csv_row_filled(&t->row) > 0 && csv_row_width(&t->row) < t->width;
    return rows_check(&t->row.fields, error);
}

static bool check_quotes(RowStatus status, Error *error) {
    if (status == ROW_NEEDS_MORE)
        return FAIL(error, BAD_INPUT,
                    "a quote is not closed, or the row is over the limit of %d MiB",
                    LONGEST_ROW >> 20);
    return status == ROW_WHOLE ||
           FAIL(error, BAD_INPUT, "a quote is not closed%s; within a quoted field, write it twice",
                status == ROW_STRAY_QUOTE ? " at the end of its field" : "");
}

static bool check_width(Table *t, Error *error) {
    const size_t width = csv_row_width(&t->row), filled = csv_row_filled(&t->row);
    const int64_t extra = width > t->width ? (int64_t)(width - t->width) : 0;
    if (t->padding < 0) t->padding = filled > t->width ? 0 : extra;
    return (filled <= t->width && extra == t->padding) ||
           FAIL(error, BAD_INPUT,
                "%zu fields, but the %s has %zu; a field that holds the delimiter needs quotes",
                width, t->headed && t->padding == 0 ? "header" : "first row",
                t->width + (size_t)t->padding);
}

/* Under data.version=1, any field of a TSV that is quoted well loses its quotes. */
static Bytes unquoted(Table *t, int index, Bytes field) {
    const Dialect dialect = {.delimiter = '\t', .newline = '\n'};
    CsvRow *row = &t->unquoted[index];
    return csv_row_parse(row, dialect, field, true) == ROW_WHOLE ? csv_row_field(row, 0) : field;
}

static bool take_fields(Table *t, Bytes fields[2], Error *error) {
    for (int i = 0; i < t->count; i++) {
        fields[i] = csv_row_field(&t->row, t->columns[i]);
        if (t->source->options->version_1 && t->dialect.quotes == QUOTES_AS_TEXT)
            fields[i] = unquoted(t, i, fields[i]);
        if (t->count == 2) fields[i] = text_trim(fields[i]);
        if (!text_check(&fields[i], -1, error)) return false;
    }
    return true;
}

/* Files that were joined repeat their header. */
static bool is_header(const Table *t) {
    return t->headed && t->count == 2 && names_column(t, t->columns[0], 0) &&
           names_column(t, t->columns[1], 1);
}

/* A row of empty fields, such as "", is told from a blank line. */
static bool is_blank(const Table *t, Bytes text) {
    return csv_row_filled(&t->row) == 0 &&
           (!t->keeps_empty_rows || strspn(text.data, " \r\n") >= text.size);
}

bool table_next_row(Table *t, Bytes fields[2], bool *faulty, Error *error) {
    TextFile *source = t->source;
    *faulty = false;
    for (RowStatus status; text_file_pending(source).size > 0 || !source->ended;) {
        if (!parse_row(t, &status, error)) return false;
        if (status == ROW_WHOLE) {
            const Bytes text = {text_file_pending(source).data, t->row.size};
            text_file_take(source, text.size);
            if (is_blank(t, text) || is_header(t)) continue;
        }
        if (check_quotes(status, error) && check_width(t, error) && take_fields(t, fields, error))
            return true;
        error_prefix(error, "%s:%" PRId64, text_file_name(source), t->line);
        /* Where the quotes are faulty, the row's end is not known. The next line may be sound. */
        Error too_long;
        *faulty = status == ROW_WHOLE || text_file_line(source, &(Bytes){0}, &too_long);
        return false;
    }
    fields[0].data = NULL;
    return true;
}

bool table_next(Table *t, Bytes fields[2], BadRows *bad, Error *error) {
    for (bool faulty; !table_next_row(t, fields, &faulty, error);)
        if (!faulty || !bad_rows_skip(bad, t->source->options, error)) return false;
    return true;
}
