#include "common/data/readers/pair_reader.h"

#include "common/base/text.h"

#include <inttypes.h>

void pair_reader_close(PairReader *r) {
    for (int side = 0; side < 2; side++) {
        r->completed += text_file_position(&r->sources[side]);
        text_file_close(&r->sources[side]);
    }
    table_close(&r->table);
    json_decref(r->object);
    r->object = NULL;
    r->reading = READING_NOTHING;
}

double pair_reader_share(const PairReader *r) {
    const int64_t size = r->files->inputs->size;
    const int64_t read =
        r->completed + text_file_position(&r->sources[0]) + text_file_position(&r->sources[1]);
    return size > 0 ? (double)read / (double)size : -1;
}

static bool open_next(PairReader *r, Error *error) {
    const PairFiles *files = r->files;
    for (int side = 0; side <= files->aligned; side++)
        if (!text_file_open(&r->sources[side], inputs_at(files->inputs, r->next++), error))
            return false;
    const Bytes start = text_trim(text_file_pending(&r->sources[0]));
    r->reading = files->aligned                 ? READING_ALIGNED
                 : bytes_start_with(start, "{") ? READING_JSON
                                                : READING_TABLE;
    if (r->reading != READING_TABLE) return true;
    if (start.size == 0) return FAIL(error, BAD_INPUT, "%s is empty", r->sources[0].name.text);
    if (bytes_start_with(start, "[") &&
        bytes_start_with(text_trim((Bytes){start.data + 1, start.size - 1}), "{"))
        return FAIL(error, BAD_INPUT,
                    "%s is one JSON array; turn it into JSON Lines with: jq -c '.[]'",
                    r->sources[0].name.text);
    return table_open(&r->table, &r->sources[0], files->columns, error);
}

/* Moves past blank lines. */
static bool next_filled(TextFile *source, Bytes *line, Error *error) {
    while (line->data && text_trim(*line).size == 0)
        if (!text_file_line(source, line, error)) return false;
    return true;
}

static bool next_json(PairReader *r, Bytes sides[2], Error *error) {
    TextFile *source = &r->sources[0];
    sides[0] = bytes_of("");
    if (!next_filled(source, &sides[0], error)) return false;
    if (!sides[0].data) return true;
    json_decref(r->object);
    r->object = json_line_parse(sides[0], error);
    return (r->object && json_line_text(r->object, r->files->columns[0], &sides[0], error) &&
            json_line_text(r->object, r->files->columns[1], &sides[1], error)) ||
           FAIL_WITHIN(error, "%s:%" PRId64, source->name.text, source->line - 1);
}

/* A blank last line can make up for one that is missing earlier. */
static bool check_alignment(PairReader *r, Error *error) {
    const int64_t first = r->last_filled[0], second = r->last_filled[1];
    r->last_filled[0] = r->last_filled[1] = 0;
    return first == second ||
           FAIL(error, BAD_INPUT,
                "the text of %s ends at line %" PRId64 ", and that of %s at line %" PRId64
                "; restore the line that is missing, or if none is, remove the last from both",
                r->sources[0].name.text, first, r->sources[1].name.text, second);
}

static bool next_in_table(PairReader *r, Bytes sides[2], Error *error) {
    return table_next(&r->table, sides, error) &&
           (r->table.doubtful_line == 0 || r->files->joins_rows ||
            FAIL(error, BAD_INPUT,
                 "%s:%" PRId64 ": a quote runs on into the next line, so they may be one row or "
                 "two; if two, end each with a tab for every field that it lacks, and if one, save "
                 "the table as CSV",
                 r->sources[0].name.text, r->table.doubtful_line));
}

static bool next_aligned(PairReader *r, Bytes sides[2], Error *error) {
    if (!text_file_line(&r->sources[0], &sides[0], error) ||
        !text_file_line(&r->sources[1], &sides[1], error))
        return false;
    for (int side = 0; side < 2; side++)
        if (sides[side].data && text_trim(sides[side]).size > 0)
            r->last_filled[side] = r->sources[side].line - 1;
    if (sides[0].data && sides[1].data) return true;
    if (!sides[0].data && !sides[1].data) return check_alignment(r, error);

    /* Blank lines at the end of one file shift nothing. */
    const int longer = sides[1].data != NULL;
    TextFile *more = &r->sources[longer], *fewer = &r->sources[!longer];
    if (!next_filled(more, &sides[longer], error)) return false;
    const int64_t first_extra = more->line - 1;
    if (!sides[longer].data) return check_alignment(r, error);
    while (sides[longer].data)
        if (!text_file_line(more, &sides[longer], error)) return false;
    return FAIL(error, BAD_INPUT,
                "%s:%" PRId64 ": this line has no partner, since the file has %" PRId64
                " lines and %s has %" PRId64 "; the two must be aligned line by line",
                more->name.text, first_extra, more->line - 1, fewer->name.text, fewer->line - 1);
}

bool pair_reader_next(PairReader *r, Bytes sides[2], Error *error) {
    for (sides[0].data = NULL; r->reading || r->next < inputs_count(r->files->inputs);
         pair_reader_close(r)) {
        if (!r->reading && !open_next(r, error)) return false;
        if (!(r->reading == READING_TABLE  ? next_in_table(r, sides, error)
              : r->reading == READING_JSON ? next_json(r, sides, error)
                                           : next_aligned(r, sides, error)))
            return false;
        if (sides[0].data) break;
    }
    return true;
}
