/* Reads one file of tokens, in any of the formats that docs/formats.md lists. A file that is
 * damaged, or changes while it is open, is BAD_INPUT. */
#pragma once

#include "common/data/readers/input_files.h"
#include "common/data/stores/lmdb_records.h"
#include "common/data/stores/shard_header.h"

#define TOKENS_KIND "tokens"

/* The tokens of one LMDB record. */
enum { RECORD_TOKENS = 4092 };

typedef struct {
    char *path;
    int64_t count, end; /* `end` is the offset after it in a TokenStore */
    uint64_t fingerprint;
    bool sampled;       /* the fingerprint covers only parts */
    uint64_t tokenizer; /* its fingerprint, where the store records one; else 0 */
    FileStamp stamp;

    LmdbReader *records; /* for an LMDB; the rest is for a flat file */
    int descriptor;      /* -1 while it is not held open */
    ShardLayout layout;
    int64_t read_to; /* the end of the last read */
    bool scattered;  /* the kernel has been told not to read ahead */
} Shard;

/* The fingerprint reads this many blocks at most. */
bool shard_open(Shard *shard, const char *path, ShardHints hints, size_t blocks, Error *error);
void shard_close(Shard *shard);

/* Closes its descriptor until the next read. */
void shard_close_descriptor(Shard *shard);

/* Ids that do not fit an int32 come out negative. */
bool shard_read(Shard *shard, int64_t offset, int64_t count, int32_t *tokens, Error *error);
