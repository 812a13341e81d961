/* Streams the files within an input (see unpack.h) as UTF-8, and a Parquet file as JSON Lines.
 *
 * Text that is handed out lasts until the next read. It is not checked, so that a fault can be
 * pinned on its row: use text_check. A TextFile borrows its options, and must not be moved. */
#pragma once

#include "common/data/readers/parquet.h"
#include "common/data/readers/unpack.h"

#include <iconv.h>

/* A line, a record or a word may be this long. */
enum { LONGEST_LINE = 64 << 20 };

typedef struct {
    int64_t line;   /* of the next text to be taken, from 1 */
    int64_t offset; /* likewise, in bytes from 0 */
    bool ended;     /* all that is left of this file is pending */
    bool is_parquet;
    char newline;

    const ReadOptions *options;
    Unpacker unpacker;
    ParquetStream parquet;
    const char *encoding; /* NULL for UTF-8, which needs no converter */
    iconv_t converter;
    Buffer raw, text;
    size_t taken;
} TextFile;

/* Closing is safe after a failure, and on {0}. */
bool text_file_open(TextFile *source, const Input *input, const ReadOptions *options, Error *error);
void text_file_close(TextFile *source);

/* Moves to the next file, or at first to the first, without reading it. */
bool text_file_next(TextFile *source, bool *found, Error *error);

/* Reads the start of that file. One that is plainly no text is BAD_INPUT. */
bool text_file_begin(TextFile *source, Error *error);

static inline const char *text_file_name(const TextFile *source) {
    return source->unpacker.name.text;
}

/* Whether its name has one of these endings, perhaps before that of its compression. */
#define TEXT_FILE_IS_NAMED(source, ...)                                                            \
    name_has_ending(text_file_name(source), (const char *const[]){__VA_ARGS__, NULL})

/* The text that has been read and not yet taken. A NUL follows it, and reading more moves it. */
static inline Bytes text_file_pending(const TextFile *source) {
    return bytes_after(buffer_bytes(&source->text), source->taken);
}

/* Reads until `size` bytes are pending, or the file ends. Fails once over LONGEST_LINE are. */
bool text_file_fill(TextFile *source, size_t size, Error *error);

/* For a search that found nothing in what is pending. Doubling that keeps it linear. */
static inline bool text_file_read_more(TextFile *source, Error *error) {
    return text_file_fill(source, 2 * text_file_pending(source).size + 1, error);
}

void text_file_take(TextFile *source, size_t size);

/* Takes a line, without its end. At the end of the file, `line->data` is NULL. */
bool text_file_line(TextFile *source, Bytes *line, Error *error);

/* Fails unless it is valid UTF-8 with no NUL, and then leaves `text` at the fault. Where `offset`
 * is not negative, it is that of the text in its file. */
bool text_check(Bytes *text, int64_t offset, Error *error);
