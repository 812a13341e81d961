#include "common/data/readers/text_file.h"

#include "common/base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

enum { BLOCK = 128 << 10 };

bool text_file_open_path(TextFile *source, const char *path, Error *error) {
    Path copy = path_format("%s", path);
    return text_file_open(source, &(Input){.path = copy.text, .copy = -1}, error);
}

bool text_file_open(TextFile *s, const Input *input, Error *error) {
    *s = (TextFile){.name = path_format("%s", path_short(input->path)), .line = 1, .newline = '\n'};
    int descriptor = input->copy >= 0                ? dup(input->copy)
                     : strcmp(input->path, "-") == 0 ? dup(STDIN_FILENO)
                                                     : open(input->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return FAIL_ERRNO(error, BAD_INPUT, "%s", s->name.text);
    if (input->copy >= 0) lseek(descriptor, 0, SEEK_SET);
    s->file = gzdopen(descriptor, "r");
    if (!s->file) {
        close(descriptor);
        return FAIL_MEMORY(error);
    }
    gzbuffer(s->file, BLOCK / 2);
    return text_file_read_more(s, error);
}

void text_file_close(TextFile *s) {
    if (s->file) gzclose(s->file);
    buffer_free(&s->raw);
    buffer_free(&s->text);
    s->file = NULL;
}

int64_t text_file_position(const TextFile *s) {
    return s->file ? gzoffset(s->file) : 0;
}

/* The line that the text read so far ends in. */
static int64_t last_line(const TextFile *s) {
    return s->line + text_count(text_file_pending(s), s->newline);
}

static void drop_raw(TextFile *s, size_t size) {
    memmove(s->raw.data, s->raw.data + size, s->raw.size - size);
    s->raw.size -= size;
    s->offset += (int64_t)size;
}

static bool detect_encoding(TextFile *s, Error *error) {
    static const struct {
        const char *mark, *kind, *remedy;
    } others[] = {
        {"\x28\xb5\x2f\xfd", "is compressed with zstd", "pipe it through 'zstd -dc'"},
        {"\xfd\x37\x7a\x58\x5a", "is compressed with xz", "pipe it through 'xz -dc'"},
        {"BZh91AY&SY", "is compressed with bzip2", "pipe it through 'bzip2 -dc'"},
        {"PK\x03\x04", "is a zip file or a spreadsheet", "unpack it, or save it as CSV"},
        {"PAR1\x15", "is a Parquet file", "docs/data.md has a line that converts it"},
    };
    const Bytes start = buffer_bytes(&s->raw);
    for (size_t i = 0; i < LENGTH(others); i++)
        if (bytes_start_with(start, others[i].mark))
            return FAIL(error, BAD_INPUT, "%s %s, not text; %s", s->name.text, others[i].kind,
                        others[i].remedy);
    s->encoding = bytes_start_with(start, "\xff\xfe")   ? ENCODING_UTF16_LITTLE
                  : bytes_start_with(start, "\xfe\xff") ? ENCODING_UTF16_BIG
                                                        : ENCODING_UTF8;
    drop_raw(s, s->encoding == ENCODING_UTF8 ? start.size - text_skip_bom(start).size : 2);
    return true;
}

static bool refuse_nul(const TextFile *s, size_t at, Error *error) {
    return FAIL(error, BAD_INPUT,
                "%s:%" PRId64 ": a NUL at byte %" PRId64
                ", so this is not UTF-8 text; a token file's name must end in .bin, and UTF-16 "
                "needs its byte-order mark",
                s->name.text, last_line(s), s->offset + (int64_t)at);
}

static bool decode_utf8(TextFile *s, Error *error) {
    const size_t valid = text_valid_size(buffer_bytes(&s->raw)), left = s->raw.size - valid;
    buffer_append(&s->text, s->raw.data, valid);
    drop_raw(s, valid);
    if (left > 0 && s->raw.data[0] == '\0') return refuse_nul(s, 0, error);
    /* The block may end within a character. */
    return left == 0 || (left < 4 && !s->ended) ||
           FAIL(error, BAD_INPUT,
                "%s:%" PRId64 ": not valid UTF-8 at byte %" PRId64
                " (0x%02x); convert it with iconv, for example from WINDOWS-1252",
                s->name.text, last_line(s), s->offset, (unsigned char)s->raw.data[0]);
}

static int32_t unit_at(const TextFile *s, size_t at) {
    const unsigned char *bytes = (const unsigned char *)s->raw.data + at;
    return s->encoding == ENCODING_UTF16_BIG ? bytes[0] << 8 | bytes[1] : bytes[1] << 8 | bytes[0];
}

static bool decode_utf16(TextFile *s, Error *error) {
    size_t at = 0;
    for (size_t size; at + 2 <= s->raw.size; at += size) {
        int32_t code = unit_at(s, at);
        if (code == 0) return refuse_nul(s, at, error);
        size = (code & 0xf800) == 0xd800 ? 4 : 2;
        if (size == 4 &&
            (at + 4 > s->raw.size || code >= 0xdc00 || (unit_at(s, at + 2) & 0xfc00) != 0xdc00))
            break;
        if (size == 4) code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(s, at + 2) & 0x3ff));
        text_append_character(&s->text, code);
    }
    drop_raw(s, at);
    return s->raw.size == 0 || (s->raw.size < 4 && !s->ended) ||
           FAIL(error, BAD_INPUT, "%s:%" PRId64 ": not valid UTF-16 at byte %" PRId64, s->name.text,
                last_line(s), s->offset);
}

static bool read_block(TextFile *s, Error *error) {
    char *end = buffer_extend(&s->raw, BLOCK);
    if (!end) return FAIL_MEMORY(error);
    int size = gzread(s->file, end, BLOCK), status;
    gzerror(s->file, &status);
    if (status == Z_ERRNO) return FAIL_ERRNO(error, BAD_INPUT, "%s", s->name.text);
    if (size < 0 || status != Z_OK)
        return FAIL(error, BAD_INPUT, "%s: the gzip data is %s; fetch the file again", s->name.text,
                    status == Z_BUF_ERROR ? "cut short" : "damaged");
    s->raw.size -= (size_t)(BLOCK - size);
    s->ended = size < BLOCK;
    return true;
}

/* As spreadsheets on a Mac do. Their cells may still hold line feeds. */
static bool ends_lines_with_cr(Bytes text) {
    const char *first = text.size > 1 ? memchr(text.data, '\r', text.size - 1) : NULL;
    return first && !memchr(text.data, '\n', (size_t)(first - text.data) + 2) &&
           text_count(text, '\r') > text_count(text, '\n') &&
           !memmem(text.data, text.size, "\r\r\n", 3);
}

bool text_file_read_more(TextFile *s, Error *error) {
    const Bytes pending = text_file_pending(s);
    const bool first = s->encoding == ENCODING_UNKNOWN;
    if (pending.size > LONGEST_LINE)
        return FAIL(error, BAD_INPUT, "%s:%" PRId64 ": over %d MB with no place to divide it",
                    s->name.text, s->line, LONGEST_LINE >> 20);
    if (s->taken > 0) memmove(s->text.data, pending.data, pending.size);
    s->text.size = pending.size;
    s->taken = 0;
    if (!read_block(s, error) || (first && !detect_encoding(s, error)) ||
        !(s->encoding == ENCODING_UTF8 ? decode_utf8 : decode_utf16)(s, error))
        return false;

    if (first && ends_lines_with_cr(buffer_bytes(&s->text))) s->newline = '\r';
    return buffer_check(&s->text, error);
}

void text_file_take(TextFile *s, size_t size) {
    s->line += text_count((Bytes){text_file_pending(s).data, size}, s->newline);
    s->taken += size;
}

bool text_file_line(TextFile *s, Bytes *line, Error *error) {
    const char *end;
    for (size_t searched = 0;; searched = line->size) {
        *line = text_file_pending(s);
        end = memchr(line->data + searched, s->newline, line->size - searched);
        if (end || s->ended) break;
        if (!text_file_read_more(s, error)) return false;
    }
    if (end) line->size = (size_t)(end - line->data);
    if (!end && line->size == 0) line->data = NULL;
    s->taken += line->size + (end != NULL);
    s->line += line->data != NULL;
    while (line->size > 0 && line->data[line->size - 1] == '\r') line->size--;
    return true;
}
