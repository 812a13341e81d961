#include "common/store/tokens.h"

#include <assert.h>
#include <inttypes.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files and messages are little-endian");

/* A page fault maps its neighbours too, so a read counts for at least this much. */
enum { FAULT_BYTES = 64 << 10, RESIDENT_BYTES = 16 << 20, CHECKED_TOKENS = 32 << 20 };

bool store_is_tokens(const char *path) {
    return path_ends_with(path, ".bin");
}

bool store_check_length(const char *path, int64_t count, int64_t seq_len, Error *error) {
    return count > seq_len ||
           FAIL(error, BAD_INPUT,
                "%s: %s%" PRId64 " tokens, but data.seq_len=%" PRId64 " needs at least %" PRId64,
                path_short(path), count == 0 ? "empty, with " : "", count, seq_len, seq_len + 1);
}

bool store_open(TokenStore *store, const char *path, int64_t seq_len, int64_t vocabulary,
                Error *error) {
    *store = (TokenStore){.name = path_format("%s", path_short(path)), .vocabulary = vocabulary};
    if (!mapping_open(&store->file, path, error)) return false;
    size_t size = store->file.bytes.size;
    store->count = (int64_t)(size / sizeof(uint16_t));
    if (size % sizeof(uint16_t) != 0)
        return FAIL(error, BAD_INPUT,
                    "%s: %zu bytes is an odd size, so this is not a whole file of 16-bit tokens",
                    store->name.text, size);
    return store_check_length(path, store->count, seq_len, error);
}

void store_close(TokenStore *store) {
    mapping_close(&store->file);
}

bool store_read(TokenStore *store, int64_t offset, int64_t count, int32_t *tokens, Error *error) {
    assert(offset >= 0 && offset + count <= store->count);
    const uint16_t *from = (const uint16_t *)store->file.address + offset;
    for (int64_t i = 0; i < count; i++) {
        tokens[i] = from[i];
        if (tokens[i] >= store->vocabulary)
            return FAIL(
                error, BAD_INPUT,
                "%s: token %d at offset %" PRId64 " (byte %" PRId64
                ") is outside the vocabulary of %" PRId64 "; check model.vocab and the tokenizer",
                store->name.text, tokens[i], offset + i, 2 * (offset + i), store->vocabulary);
    }
    store->touched += (size_t)count * sizeof *from + FAULT_BYTES;
    if (store->touched > RESIDENT_BYTES && store->file.bytes.size > RESIDENT_BYTES) {
        mapping_evict(&store->file);
        store->touched = 0;
    }
    return true;
}

bool store_check(TokenStore *store, Error *error) {
    int32_t block[16384];
    int64_t end = store->count < CHECKED_TOKENS ? store->count : CHECKED_TOKENS,
            most = LENGTH(block);
    for (int64_t offset = 0; offset < end; offset += most)
        if (!store_read(store, offset, end - offset < most ? end - offset : most, block, error))
            return false;
    return true;
}
