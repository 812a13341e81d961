#include "common/data/readers/table.h"

#include "common/base/number.h"
#include "common/base/text.h"

#include <inttypes.h>

/* How far a title may push the header down. */
enum { HEADER_ROWS = 50 };

/* No sentence is this long, and each try scans the row again. */
enum { LONGEST_ROW = 8 << 20 };

static const char delimiters[] = "\t,;|";

typedef enum { ROW_WHOLE, ROW_NEEDS_MORE, ROW_UNCLOSED, ROW_STRAY_QUOTE } RowStatus;

/* Reading one row from the front of the pending text. */
typedef struct {
    Table *table;
    Bytes text;
    size_t at;
    bool final; /* no text follows */
    char newline;
    bool one_line; /* in TSV, no quoted field may go on to the next line */
} Scan;

static size_t field_count(const Table *t) {
    return rows_count(&t->fields);
}

static Bytes field_at(const Table *t, size_t index) {
    return index < field_count(t) ? text_trim(rows_at(&t->fields, index)) : (Bytes){"", 0};
}

/* One past the last field that holds something. */
static size_t filled_fields(const Table *t) {
    size_t count = field_count(t);
    while (count > 0 && field_at(t, count - 1).size == 0) count--;
    return count;
}

static bool ends_field(const Scan *s, size_t at) {
    return at == s->text.size || s->text.data[at] == s->table->delimiter ||
           s->text.data[at] == s->newline;
}

/* From an opening quote to the end of its field. */
static RowStatus scan_quoted(Scan *s, size_t at) {
    const char *data = s->text.data;
    for (at++;; at += 2) {
        const char *quote = memchr(data + at, '"', s->text.size - at);
        if (!quote) return s->final ? ROW_UNCLOSED : ROW_NEEDS_MORE;
        buffer_append(&s->table->fields.data, data + at, (size_t)(quote - data) - at);
        at = (size_t)(quote - data);
        if (at + 1 == s->text.size || data[at + 1] != '"') break;
        buffer_append(&s->table->fields.data, "\"", 1);
    }
    for (at++; !ends_field(s, at); at++)
        if (data[at] != ' ' && data[at] != '\r') return ROW_STRAY_QUOTE;
    s->at = at;
    return ROW_WHOLE;
}

/* Most TSV is written with no quoting, and its sentences may begin with a quotation mark. So there
 * a field counts as quoted only if it is well formed and holds no tab. */
static bool quoted_in_tsv(const Scan *s, size_t start, RowStatus status) {
    const char *from = s->text.data + start;
    const size_t size = (status == ROW_WHOLE ? s->at : s->text.size) - start;
    return (status == ROW_WHOLE || status == ROW_NEEDS_MORE) && !memchr(from, '\t', size) &&
           !(s->one_line && memchr(from, s->newline, size));
}

static RowStatus scan_field(Scan *s) {
    Table *t = s->table;
    const size_t start = s->at, held = t->fields.data.size;
    size_t at = start;
    while (at < s->text.size && s->text.data[at] == ' ') at++;
    if (at < s->text.size && s->text.data[at] == '"') {
        RowStatus status = scan_quoted(s, at);
        if (t->delimiter != '\t' || quoted_in_tsv(s, start, status)) return status;
        t->fields.data.size = held;
    }
    while (!ends_field(s, at)) at++;
    buffer_append(&t->fields.data, s->text.data + start, at - start);
    s->at = at;
    return ROW_WHOLE;
}

/* Leaves the row's fields in the table, and `at` after the row. */
static RowStatus scan_row(Scan *s) {
    Table *t = s->table;
    rows_clear(&t->fields);
    do {
        RowStatus status = scan_field(s);
        if (status != ROW_WHOLE) return status;
        rows_end(&t->fields);
        if (s->at == s->text.size) return s->final ? ROW_WHOLE : ROW_NEEDS_MORE;
    } while (s->text.data[s->at++] == t->delimiter);
    return ROW_WHOLE;
}

static Scan scan_of(Table *t) {
    return (Scan){.table = t,
                  .text = text_file_pending(t->source),
                  .at = 0,
                  .final = t->source->ended,
                  .newline = t->source->newline};
}

static bool names_column(const Table *t, size_t column, int side) {
    const Bytes field = text_skip_bom(field_at(t, column));
    return field.size == strlen(t->names[side]) &&
           strncasecmp(field.data, t->names[side], field.size) == 0;
}

/* How many columns of the row have this side's name; one of them is kept. */
static int find_column(Table *t, int side) {
    int count = 0;
    for (size_t i = 0; i < field_count(t); i++) {
        if (!names_column(t, i, side)) continue;
        t->columns[side] = i;
        count++;
    }
    return count;
}

static bool find_header(Table *t, Error *error) {
    TextFile *source = t->source;
    Bytes line = text_file_pending(source);
    const char *end = memchr(line.data, source->newline, line.size);
    const Bytes shown = text_trim((Bytes){line.data, end ? (size_t)(end - line.data) : line.size});
    const Label first =
        label_format("%.*s", (int)(shown.size < 100 ? shown.size : 100), shown.data);

    for (int row = 0; row < HEADER_ROWS && line.data; row++) {
        for (const char *d = delimiters; *d; d++) {
            t->delimiter = *d;
            Scan scan = scan_of(t);
            if (scan_row(&scan) != ROW_WHOLE) continue;
            const int sources = find_column(t, 0), targets = find_column(t, 1);
            if (sources == 0 || targets == 0) continue;
            if (sources > 1 || targets > 1)
                return FAIL(error, BAD_INPUT, "%s:%" PRId64 ": two columns are named '%s'",
                            source->name.text, source->line, t->names[sources == 1]);
            t->width = field_count(t);
            t->headed = true;
            text_file_take(source, scan.at);
            return true;
        }
        if (!text_file_line(source, &line, error)) return false;
    }
    return FAIL(
        error, BAD_INPUT,
        "%s:1: no header with the columns '%s' and '%s' (the file begins '%s'); name others "
        "with --src-column and --trg-column, or data.src_column and data.trg_column, or "
        "number them if there is no header; for a file of each language, use --pairs",
        source->name.text, t->names[0], t->names[1], first.text);
}

/* The fields that each of the first rows has under the present delimiter; or 0 if they differ. */
static size_t steady_width(Table *t, int rows) {
    Scan scan = scan_of(t);
    size_t width = 0;
    scan.one_line = true;
    while (rows > 0 && scan.at < scan.text.size && scan_row(&scan) == ROW_WHOLE) {
        if (filled_fields(t) == 0) continue;
        if (width > 0 && field_count(t) != width) return 0;
        width = field_count(t);
        rows--;
    }
    return width;
}

/* Sentences hold commas, so only a tab is believed on the evidence of one row. */
static bool guess_delimiter(Table *t, Error *error) {
    char found = '\0';
    int fitting = 0;
    for (const char *d = delimiters; *d && found != '\t'; d++) {
        t->delimiter = *d;
        const size_t width = steady_width(t, *d == '\t' ? 1 : HEADER_ROWS);
        if (width <= t->columns[0] || width <= t->columns[1]) continue;
        found = *d;
        t->width = width;
        fitting++;
    }
    t->delimiter = found;
    return fitting == 1 ||
           FAIL(error, BAD_INPUT,
                "%s:1: %s delimiter gives each of the first rows the same fields, with the columns "
                "%s and %s; "
                "add a header, and quote the fields that hold the delimiter",
                t->source->name.text, fitting ? "more than one" : "no", t->names[0], t->names[1]);
}

bool table_open(Table *t, TextFile *source, const char *const names[2], Error *error) {
    *t = (Table){.source = source, .names = names, .padding = -1};
    int64_t numbers[2];
    for (int side = 0; side < 2; side++) {
        if (!text_to_integer(names[side], &numbers[side]) || numbers[side] < 1)
            return find_header(t, error);
        t->columns[side] = (size_t)numbers[side] - 1;
    }
    return guess_delimiter(t, error);
}

void table_close(Table *t) {
    rows_free(&t->fields);
}

/* Whether a row spans several lines, of which the first and the last have both columns. */
static bool could_be_rows(const Table *t, const Scan *s) {
    const char *data = s->text.data;
    const size_t size = s->at - (s->at > 0 && data[s->at - 1] == s->newline);
    const char *first = memchr(data, s->newline, size), *last = memrchr(data, s->newline, size);
    const int64_t tabs = (int64_t)(t->columns[0] > t->columns[1] ? t->columns[0] : t->columns[1]);
    return first && text_count((Bytes){data, (size_t)(first - data)}, '\t') >= tabs &&
           text_count((Bytes){last, size - (size_t)(last - data)}, '\t') >= tabs;
}

/* Whether, in TSV, a quotation merely began in one row and ended in the next. The result is then
 * too wide, unless those rows lack their last fields; and a program that quotes leaves none out. */
static bool joins_rows(Table *t, const Scan *s) {
    if (field_count(t) > t->width + (size_t)(t->padding > 0 ? t->padding : 0)) return true;
    if (!could_be_rows(t, s)) return false;
    if (t->ragged || field_count(t) < t->width) return true;
    if (t->doubtful_line == 0) t->doubtful_line = t->line;
    return false;
}

static bool read_row(Table *t, Error *error) {
    TextFile *source = t->source;
    t->line = source->line;
    Scan scan = scan_of(t);
    RowStatus status;
    while ((status = scan_row(&scan)) == ROW_NEEDS_MORE) {
        if (scan.text.size > LONGEST_ROW)
            return FAIL(error, BAD_INPUT,
                        "%s:%" PRId64
                        ": a quote is not closed, or the row is over the limit of %d MiB",
                        source->name.text, t->line, LONGEST_ROW >> 20);
        if (!text_file_read_more(source, error)) return false;
        scan = scan_of(t);
    }
    if (status == ROW_WHOLE && t->delimiter == '\t' && joins_rows(t, &scan)) {
        scan = scan_of(t);
        scan.one_line = true;
        status = scan_row(&scan);
    }
    if (status != ROW_WHOLE)
        return FAIL(error, BAD_INPUT,
                    "%s:%" PRId64
                    ": a quote is not closed%s; within a quoted field, write it twice",
                    source->name.text, t->line,
                    status == ROW_STRAY_QUOTE ? " at the end of its field" : "");
    text_file_take(source, scan.at);
    return rows_check(&t->fields, error);
}

bool table_next(Table *t, Bytes fields[2], Error *error) {
    while (text_file_pending(t->source).size > 0 || !t->source->ended) {
        if (!read_row(t, error)) return false;
        const size_t filled = filled_fields(t);
        /* Files that were joined repeat their header. */
        const bool header =
            t->headed && names_column(t, t->columns[0], 0) && names_column(t, t->columns[1], 1);
        if (filled == 0 || header) continue;
        const int64_t extra = field_count(t) > t->width ? (int64_t)(field_count(t) - t->width) : 0;
        if (t->padding < 0) t->padding = filled > t->width ? 0 : extra;
        t->ragged |= field_count(t) < t->width;
        if (filled > t->width || extra != t->padding)
            return FAIL(
                error, BAD_INPUT,
                "%s:%" PRId64
                ": %zu fields, but the %s has %zu; a field that holds the delimiter needs quotes",
                t->source->name.text, t->line, field_count(t),
                t->headed && t->padding == 0 ? "header" : "first row",
                t->width + (size_t)t->padding);
        for (int side = 0; side < 2; side++) fields[side] = field_at(t, t->columns[side]);
        return true;
    }
    fields[0].data = NULL;
    return true;
}
