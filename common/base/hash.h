/* Non-cryptographic hashes of bytes and files. Stored runs depend on every value. */
#pragma once

#include "common/base/files.h"

/* XXH3, 64 bits. The seed chains one hash into the next. */
uint64_t hash_bytes(Bytes bytes, uint64_t seed);

/* The same of a whole file, with seed 0, without mapping it. */
bool hash_file(const char *path, uint64_t *hash, int64_t *size, Error *error);

/* The same of bytes that come in parts. Taking the hash begins the next. Destroying is safe on
 * NULL, and made for SCOPED. */
typedef struct XXH3_state_s HashStream;
HashStream *hash_stream_create(Error *error);
void hash_stream_add(HashStream *stream, Bytes bytes);
uint64_t hash_stream_take(HashStream *stream);
void hash_stream_destroy(HashStream **stream);

/* A fast hash of the size and the content, or for a large file of 16 MiB sampled evenly from it. */
uint64_t hash_fingerprint(const Mapping *file);

/* The same from fewer blocks, for one file of many. At least two. */
enum { FINGERPRINT_BLOCKS = 256, FINGERPRINT_BLOCK = 64 << 10 };
uint64_t hash_blocks(const Mapping *file, size_t blocks);
