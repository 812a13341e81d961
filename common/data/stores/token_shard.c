/* Flat files are read with pread rather than through a map: memory stays small, and a file that
 * shrinks gives an error instead of SIGBUS. */
#include "common/data/stores/token_shard.h"

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/data/stores/npy.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files and messages are little-endian");

/* llm.c's header is 256 int32: a magic number, a version and the count. */
enum { MAGIC_16 = 20240520, MAGIC_32 = 20240801, HEADER_BYTES = 1024, SNIFFED = 16384 };

bool path_is_tokens(const char *path) {
    return path_ends_with(path, ".bin") || path_ends_with(path, ".npy") || path_is_lmdb(path);
}

static bool read_npy(Shard *s, Bytes file, Error *error) {
    Npy npy;
    if (!npy_parse(file, s->path, &npy, error)) return false;
    if (npy.kind == 'f' || (npy.by_columns && npy.rows > 1))
        return FAIL(error, BAD_INPUT, "%s must hold integers, row by row, to be read as tokens",
                    path_short(s->path));
    s->header = (int64_t)npy.offset;
    s->width = npy.width;
    s->is_signed = npy.kind == 'i';
    s->count = npy.rows * npy.columns;
    return true;
}

static bool read_llmc_header(Shard *s, Bytes file, const uint32_t header[3], Error *error) {
    s->header = HEADER_BYTES;
    s->width = header[0] == MAGIC_16 ? 2 : 4;
    s->count = header[2];
    const int64_t size = s->header + s->count * s->width;
    return (int64_t)file.size == size ||
           FAIL(error, BAD_INPUT,
                "%s: its header says %" PRId64 " tokens, which make %" PRId64
                " bytes, but it has %zu; fetch or write the shard again",
                path_short(s->path), s->count, size, file.size);
}

static bool looks_like_text(Bytes start) {
    for (size_t i = 0; i < start.size; i++)
        if ((unsigned char)start.data[i] < '\t') return false;
    return start.size >= 32 && text_valid_size(start) + 4 > start.size &&
           memchr(start.data, ' ', start.size);
}

/* Read as 16 bits, every other token of a 32-bit file is next to nothing, and of a 64-bit file
 * three in four are. */
static int guess_width(Bytes file, Bytes start) {
    const uint16_t *parts = (const void *)start.data;
    uint16_t largest[4] = {0};
    for (size_t i = 0; i < start.size / 2; i++)
        if (parts[i] > largest[i % 4]) largest[i % 4] = parts[i];
    const int low = largest[0] | largest[2], high = largest[1] | largest[3];
    if (file.size % 4 != 0 || start.size < 256 || !(high == 0 ? low > 1 : high < 16 && low > 4096))
        return 2;
    return file.size % 8 == 0 && largest[2] == 0 && largest[3] == 0 ? 8 : 4;
}

static bool read_headerless(Shard *s, Bytes file, int width, Error *error) {
    const Bytes start = {file.data, file.size < SNIFFED ? file.size : SNIFFED};
    if (width == 0 && looks_like_text(start))
        return FAIL(error, BAD_INPUT,
                    "%s holds text, but a .bin is read as tokens; rename it, or make tokens with "
                    "'millrace prepare'",
                    path_short(s->path));
    s->width = width > 0 ? width : guess_width(file, start);
    s->guessed_width = width == 0 && s->width > 2 ? s->width : 0;
    s->count = (int64_t)file.size / s->width;
    return (int64_t)file.size % s->width == 0 ||
           FAIL(error, BAD_INPUT,
                "%s: %zu bytes is an odd size, so this is not a whole file of %d-bit tokens",
                path_short(s->path), file.size, 8 * s->width);
}

static bool ensure_open(Shard *s, Error *error) {
    if (s->descriptor < 0) s->descriptor = open(s->path, O_RDONLY | O_CLOEXEC);
    return s->descriptor >= 0 || FAIL_ERRNO(error, BAD_INPUT, "%s", path_short(s->path));
}

static bool open_flat(Shard *s, int width, size_t blocks, Error *error) {
    SCOPED(mapping_close) Mapping file = {0};
    if (!mapping_open(&file, s->path, error)) return false;
    uint32_t header[3] = {0};
    if (file.bytes.size >= sizeof header) memcpy(header, file.bytes.data, sizeof header);
    bool ok =
        ensure_open(s, error) && (path_ends_with(s->path, ".npy") ? read_npy(s, file.bytes, error)
                                  : header[0] == MAGIC_16 || header[0] == MAGIC_32
                                      ? read_llmc_header(s, file.bytes, header, error)
                                      : read_headerless(s, file.bytes, width, error));
    s->stamp = file_stamp(s->descriptor);
    /* Of the ids and their width alone, so that it is the same under any header. */
    const Mapping ids = {.bytes = bytes_after(file.bytes, ok ? (size_t)s->header : 0),
                         .address = file.address};
    s->fingerprint = hash_blocks(&ids, blocks) + (uint64_t)(s->width - 2);
    s->sampled = ids.bytes.size > blocks * FINGERPRINT_BLOCK;
    return ok;
}

static bool open_lmdb(Shard *s, Error *error) {
    s->records = calloc(1, sizeof *s->records);
    if (!s->records) return FAIL_MEMORY(error);
    if (!lmdb_reader_open(s->records, s->path, TOKENS_KIND, error)) return false;
    s->count = json_get_integer(s->records->description, "count");
    s->fingerprint = json_get_hash(s->records->description, "content");
    s->tokenizer = json_get_hash(s->records->description, "tokenizer");
    s->width = sizeof(int32_t);
    return (s->count > 0 && s->count < s->records->stamp.size) ||
           lmdb_reader_refuse(s->records, 0, error);
}

bool shard_open(Shard *s, const char *path, int width, size_t blocks, Error *error) {
    *s = (Shard){.path = strdup(path), .descriptor = -1};
    if (!s->path) return FAIL_MEMORY(error);
    return path_is_lmdb(path) ? open_lmdb(s, error) : open_flat(s, width, blocks, error);
}

void shard_close_descriptor(Shard *s) {
    if (s->descriptor >= 0) close(s->descriptor);
    s->descriptor = -1;
    s->scattered = false;
}

void shard_close(Shard *s) {
    shard_close_descriptor(s);
    if (s->records) lmdb_reader_close(s->records);
    free(s->records);
    free(s->path);
}

static bool read_records(Shard *s, int64_t offset, int64_t count, int32_t *tokens, Error *error) {
    for (int64_t size; count > 0; offset += size, tokens += size, count -= size) {
        const int64_t index = offset / RECORD_TOKENS, within = offset % RECORD_TOKENS;
        size = count < RECORD_TOKENS - within ? count : RECORD_TOKENS - within;
        Bytes value;
        if (!lmdb_reader_get(s->records, index, &value, error)) return false;
        if (value.size < (size_t)(within + size) * sizeof *tokens)
            return lmdb_reader_refuse(s->records, index, error);
        memcpy(tokens, value.data + (size_t)within * sizeof *tokens, (size_t)size * sizeof *tokens);
    }
    return true;
}

typedef union {
    uint8_t bytes[SNIFFED];
    uint16_t shorts[SNIFFED / 2];
    uint64_t longs[SNIFFED / 8];
} Block;

static void widen(const Shard *s, const Block *from, int64_t count, int32_t *to) {
    const int width = s->width;
    if (width == 4) memcpy(to, from, (size_t)count * sizeof *to);
    for (int64_t i = 0; width == 2 && i < count; i++) to[i] = from->shorts[i];
    for (int64_t i = 0; width == 1 && i < count; i++) to[i] = from->bytes[i];
    for (int64_t i = 0; width == 8 && i < count; i++)
        to[i] = from->longs[i] <= INT32_MAX ? (int32_t)from->longs[i] : -1;
    for (int64_t i = 0; s->is_signed && width < 4 && i < count; i++)
        if (to[i] >= 1 << (8 * width - 1)) to[i] -= 1 << (8 * width);
}

/* Reading ahead of scattered windows costs a hundred times their size. */
static void advise(Shard *s, int64_t offset, int64_t count) {
    const bool scattered = llabs(offset - s->read_to) > 1;
    if (scattered != s->scattered)
        (void)posix_fadvise(s->descriptor, 0, 0, scattered ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL);
    s->scattered = scattered;
    s->read_to = offset + count;
}

bool shard_read(Shard *s, int64_t offset, int64_t count, int32_t *tokens, Error *error) {
    if (s->records) return read_records(s, offset, count, tokens, error);
    if (!ensure_open(s, error)) return false;
    advise(s, offset, count);
    Block block;
    bool ok = true;
    for (int64_t size; ok && count > 0; offset += size, tokens += size, count -= size) {
        size = count < SNIFFED / s->width ? count : SNIFFED / s->width;
        ok = pread(s->descriptor, &block, (size_t)(size * s->width),
                   s->header + offset * s->width) == size * s->width ||
             FAIL_ERRNO(error, BAD_INPUT, "cannot read %s", path_short(s->path));
        if (ok) widen(s, &block, size, tokens);
    }
    /* Afterwards, since a write moves the stamp before its bytes can be read. */
    return file_unchanged(s->descriptor, s->stamp, s->path, error) && ok;
}
