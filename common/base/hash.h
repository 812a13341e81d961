/* Non-cryptographic hashes of bytes and files. Stored runs depend on every value. */
#pragma once

#include "common/base/files.h"

/* XXH3, 64 bits. The seed chains one hash into the next. */
uint64_t hash_bytes(Bytes bytes, uint64_t seed);

/* The same of a whole file, with seed 0, without mapping it. */
bool hash_file(const char *path, uint64_t *hash, int64_t *size, Error *error);

/* A fast hash of the size and the content, or for a large file of 16 MiB sampled evenly from it. */
uint64_t hash_fingerprint(const Mapping *file);

/* The same from fewer blocks, for one file of many. At least two. */
enum { FINGERPRINT_BLOCKS = 256, FINGERPRINT_BLOCK = 64 << 10 };
uint64_t hash_blocks(const Mapping *file, size_t blocks);
