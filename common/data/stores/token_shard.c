/* Flat files are read with pread rather than through a map: memory stays small, and a file that
 * shrinks gives an error instead of SIGBUS. */
#include "common/data/stores/token_shard.h"

#include "common/base/hash.h"

#include <assert.h>
#include <fcntl.h>
#include <unistd.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files and messages are little-endian");

enum { BLOCK_BYTES = 16384 };

static bool ensure_open(Shard *s, Error *error) {
    if (s->descriptor < 0) s->descriptor = open(s->path, O_RDONLY | O_CLOEXEC);
    return s->descriptor >= 0 || FAIL_ERRNO(error, BAD_INPUT, "%s", path_short(s->path));
}

static bool open_flat(Shard *s, ShardHints hints, size_t blocks, Error *error) {
    SCOPED(mapping_close) Mapping file = {0};
    if (!mapping_open(&file, s->path, error)) return false;
    const bool ok =
        ensure_open(s, error) && shard_layout_read(&s->layout, file.bytes, s->path, hints, error);
    s->count = s->layout.count;
    s->stamp = file_stamp(s->descriptor);
    /* Of the ids and their width alone, so that it is the same under any header. */
    const Mapping ids = {.bytes = bytes_after(file.bytes, ok ? (size_t)s->layout.header : 0),
                         .address = file.address};
    s->fingerprint = hash_blocks(&ids, blocks) + (uint64_t)(s->layout.width - 2);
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
    s->layout.width = sizeof(int32_t);
    return (s->count > 0 && s->count < s->records->stamp.size) ||
           lmdb_reader_refuse(s->records, 0, error);
}

bool shard_open(Shard *s, const char *path, ShardHints hints, size_t blocks, Error *error) {
    *s = (Shard){.path = strdup(path), .descriptor = -1};
    if (!s->path) return FAIL_MEMORY(error);
    return path_is_lmdb(path) ? open_lmdb(s, error) : open_flat(s, hints, blocks, error);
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
    uint8_t bytes[BLOCK_BYTES];
    uint16_t shorts[BLOCK_BYTES / 2];
    uint64_t longs[BLOCK_BYTES / 8];
} Block;

static void widen(const Shard *s, const Block *from, int64_t count, int32_t *to) {
    const int width = s->layout.width;
    if (width == 4) memcpy(to, from, (size_t)count * sizeof *to);
    for (int64_t i = 0; width == 2 && i < count; i++) to[i] = from->shorts[i];
    for (int64_t i = 0; width == 1 && i < count; i++) to[i] = from->bytes[i];
    for (int64_t i = 0; width == 8 && i < count; i++)
        to[i] = from->longs[i] <= INT32_MAX ? (int32_t)from->longs[i] : -1;
    for (int64_t i = 0; s->layout.is_signed && width < 4 && i < count; i++)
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
        size = count < BLOCK_BYTES / s->layout.width ? count : BLOCK_BYTES / s->layout.width;
        ok = pread(s->descriptor, &block, (size_t)(size * s->layout.width),
                   s->layout.header + offset * s->layout.width) == size * s->layout.width ||
             FAIL_ERRNO(error, BAD_INPUT, "cannot read %s", path_short(s->path));
        if (ok) widen(s, &block, size, tokens);
    }
    /* Afterwards, since a write moves the stamp before its bytes can be read. */
    return file_unchanged(s->descriptor, s->stamp, s->path, error) && ok;
}
