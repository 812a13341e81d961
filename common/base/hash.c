#include "common/base/hash.h"

#include <xxhash.h>

uint64_t hash_bytes(Bytes bytes, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes.data, bytes.size, seed);
}

bool hash_file(const char *path, uint64_t *hash, int64_t *size, Error *error) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) return FAIL_MEMORY(error);
    XXH3_64bits_reset(state);
    char block[65536];
    FILE *file = fopen(path, "re");
    *size = 0;
    for (size_t got; file && (got = fread(block, 1, sizeof block, file)) > 0; *size += (int64_t)got)
        XXH3_64bits_update(state, block, got);
    *hash = XXH3_64bits_digest(state);
    bool ok = (file && !ferror(file)) || FAIL_ERRNO(error, BAD_INPUT, "%s", path_short(path));
    if (file) fclose(file);
    XXH3_freeState(state);
    return ok;
}

uint64_t hash_fingerprint(const Mapping *file) {
    const size_t blocks = 256, block = 64 << 10, size = file->bytes.size;
    if (size <= blocks * block) return hash_bytes(file->bytes, size);
    uint64_t hash = size;
    for (size_t i = 0; i < blocks; i++) {
        hash =
            hash_bytes((Bytes){file->bytes.data + (size - block) * i / (blocks - 1), block}, hash);
        mapping_evict(file);
    }
    return hash;
}

/* XXH64 rather than XXH3, whose short inputs only XOR the seed in and so tie keys to indices. */
uint64_t random_at(uint64_t key, uint64_t index) {
    const uint64_t words[2] = {key, index};
    return XXH64(words, sizeof words, 0);
}

double random_unit(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

uint64_t random_below(uint64_t bits, uint64_t limit) {
    __extension__ typedef unsigned __int128 Wide;
    return (uint64_t)((Wide)bits * limit >> 64);
}

/* A Feistel network permutes the next even power of two; walking its cycle until it lands below
 * `count` takes under four rounds on average. */
uint64_t random_permute(uint64_t key, uint64_t index, uint64_t count) {
    unsigned half = 1;
    while (half < 32 && count > (uint64_t)1 << 2 * half) half++;
    const uint64_t mask = ((uint64_t)1 << half) - 1;
    do {
        uint64_t left = index >> half, right = index & mask;
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t mixed = (left + random_at(key, round << 32 | right)) & mask;
            left = right;
            right = mixed;
        }
        index = left << half | right;
    } while (index >= count);
    return index;
}
