/* Streams a text file as valid UTF-8. The file may be compressed with gzip, be UTF-16, or begin
 * with a byte-order mark. Text that is handed out lasts until the next read. Anything but text is
 * BAD_INPUT, with the line and the byte. */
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
} TextFile;

/* Closing is safe on {0}. */
bool text_file_open(TextFile *source, const Input *input, Error *error);
bool text_file_open_path(TextFile *source, const char *path, Error *error);
void text_file_close(TextFile *source);

/* The text that has been read and not yet taken. Reading more moves it. */
static inline Bytes text_file_pending(const TextFile *source) {
    return (Bytes){buffer_text(&source->text) + source->taken, source->text.size - source->taken};
}

bool text_file_read_more(TextFile *source, Error *error);
void text_file_take(TextFile *source, size_t size);

/* Takes a line, without its end. At the end of the file, `line->data` is NULL. */
bool text_file_line(TextFile *source, Bytes *line, Error *error);

/* The bytes of the file that have been read, for progress. */
int64_t text_file_position(const TextFile *source);
