#include "common/base/hash.h"

#include "common/base/process.h"

#include <xxhash.h>

uint64_t hash_bytes(Bytes bytes, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

HashStream *hash_stream_create(Error *error) {
    HashStream *stream = XXH3_createState();
    if (stream)
        XXH3_64bits_reset(stream);
    else
        error_set(error, FAILURE, "out of memory");
    return stream;
}

void hash_stream_add(HashStream *stream, Bytes bytes) {
    XXH3_64bits_update(stream, bytes.data, bytes.size);
}

uint64_t hash_stream_take(HashStream *stream) {
    const uint64_t hash = XXH3_64bits_digest(stream);
    XXH3_64bits_reset(stream);
    return hash;
}

void hash_stream_destroy(HashStream **stream) {
    XXH3_freeState(*stream);
    *stream = NULL;
}

bool hash_file(const char *path, uint64_t *hash, int64_t *size, Error *error) {
    SCOPED(hash_stream_destroy) HashStream *stream = hash_stream_create(error);
    if (!stream) return false;
    char block[65536];
    FILE *file = fopen(path, "re");
    *size = 0;
    for (size_t got; file && (got = fread(block, 1, sizeof block, file)) > 0;
         *size += (int64_t)got) {
        hash_stream_add(stream, (Bytes){block, got});
        heartbeat();
    }
    *hash = hash_stream_take(stream);
    bool ok = (file && !ferror(file)) || FAIL_ERRNO(error, BAD_INPUT, "%s", path_short(path));
    if (file) fclose(file);
    return ok;
}

uint64_t hash_fingerprint(const Mapping *file) {
    return hash_blocks(file, FINGERPRINT_BLOCKS);
}

uint64_t hash_blocks(const Mapping *file, size_t blocks) {
    const size_t block = FINGERPRINT_BLOCK, size = file->bytes.size;
    if (size <= blocks * block) return hash_bytes(file->bytes, size);
    uint64_t hash = size;
    for (size_t i = 0; i < blocks; i++) {
        hash =
            hash_bytes((Bytes){file->bytes.data + (size - block) * i / (blocks - 1), block}, hash);
        mapping_evict(file);
    }
    return hash;
}
