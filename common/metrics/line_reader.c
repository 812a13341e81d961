#include "common/metrics/line_reader.h"

#include "common/base/text.h"

#include <errno.h>

void lines_open(Lines *lines, const char *path) {
    *lines = (Lines){.path = path_format("%s", path)};
}

void lines_close(Lines *lines) {
    if (lines->file) fclose(lines->file);
    free(lines->line);
    lines->file = NULL;
    lines->line = NULL;
}

bool lines_next(Lines *lines, Bytes *line) {
    if (!lines->file) lines->file = fopen(lines->path.text, "re");
    if (!lines->file) {
        if (errno != ENOENT) lines->cause = errno;
        return false;
    }
    ssize_t size = getline(&lines->line, &lines->capacity, lines->file);
    if (size > 0 && lines->line[size - 1] == '\n') {
        lines->offset += size;
        *line = (Bytes){lines->line, (size_t)size - 1};
        return true;
    }
    /* The rest of a partial line may yet come. */
    if (!feof(lines->file) || fseeko(lines->file, lines->offset, SEEK_SET) != 0)
        lines->cause = errno;
    return false;
}

json_t *lines_next_row(Lines *lines, int64_t limit) {
    for (Bytes line; lines->offset < limit && lines_next(lines, &line);) {
        line = text_skip_bom(line);
        json_t *row = json_loadb(line.data, line.size, JSON_ALLOW_NUL, NULL);
        const json_t *step = json_object_get(row, "step");
        if (json_is_integer(step) && json_integer_value(step) >= 0) return row;
        json_decref(row);
    }
    return NULL;
}

bool lines_check(const Lines *lines, Error *error) {
    errno = lines->cause;
    return !lines->cause || FAIL_ERRNO(error, FAILURE, "%s", path_short(lines->path.text));
}
