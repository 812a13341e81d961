#include "common/metrics/line_reader.h"

#include "common/base/text.h"

#include <errno.h>

LineReader line_reader_open(const char *folder, const char *name) {
    return (LineReader){.path = path_join(folder, name)};
}

void line_reader_close(LineReader *r) {
    if (r->file) fclose(r->file);
    free(r->line);
    json_decref(r->row);
    *r = (LineReader){.path = r->path, .offset = r->offset, .error_number = r->error_number};
}

bool line_reader_check(const LineReader *r, Error *error) {
    errno = r->error_number;
    return errno == 0 || FAIL_ERRNO(error, FAILURE, "%s", path_short(r->path.text));
}

bool line_reader_next(LineReader *r, Bytes *line) {
    if (!r->file) r->file = fopen(r->path.text, "re");
    if (!r->file) {
        if (errno != ENOENT) r->error_number = errno;
        return false;
    }
    ssize_t size = getline(&r->line, &r->capacity, r->file);
    if (size > 0 && r->line[size - 1] == '\n') {
        r->offset += size;
        *line = (Bytes){r->line, (size_t)size - 1};
        return true;
    }
    /* The rest of a partial line may yet come. */
    if (!feof(r->file) || fseeko(r->file, r->offset, SEEK_SET) != 0) r->error_number = errno;
    return false;
}

json_t *line_reader_next_row(LineReader *r, int64_t limit) {
    for (Bytes line; r->offset < limit && line_reader_next(r, &line);) {
        line = text_skip_bom(line);
        json_decref(r->row);
        r->row = json_loadb(line.data, line.size, JSON_ALLOW_NUL, NULL);
        const json_t *step = json_object_get(r->row, "step");
        if (json_is_integer(step) && json_integer_value(step) >= 0) return r->row;
    }
    return NULL;
}
