/* A text file as people save it, streamed as valid UTF-8: it may be compressed with gzip, be
 * UTF-16, or begin with a byte-order mark. */
#pragma once

#include "common/data/readers/input_files.h"

/* A line, a record or a word may be this long. */
enum { LONGEST_LINE = 64 << 20 };

typedef struct {
    Path name;    /* for messages */
    int64_t line; /* of the next text to be taken, from 1 */
    bool ended;   /* all that is left is pending */

    struct gzFile_s *file;
    enum { ENCODING_UNKNOWN, ENCODING_UTF8, ENCODING_UTF16_LITTLE, ENCODING_UTF16_BIG } encoding;
    char newline;
    Buffer raw, text;
    size_t taken;
    int64_t offset; /* of `raw` in the unpacked file */
} Source;

/* Closing is safe after a failure, and on {0}. */
bool source_open(Source *source, const Input *input, Error *error);
bool source_open_path(Source *source, const char *path, Error *error);
void source_close(Source *source);

/* The text that has been read and not yet taken. Reading more moves it. */
static inline Bytes source_pending(const Source *source) {
    return (Bytes){buffer_text(&source->text) + source->taken, source->text.size - source->taken};
}

bool source_read_more(Source *source, Error *error);
void source_take(Source *source, size_t size);

/* Takes a line, without its end. At the end of the file, `line->data` is NULL. */
bool source_line(Source *source, Bytes *line, Error *error);

/* The bytes of the file that have been read, for progress. */
int64_t source_position(const Source *source);
