/* Telling whether a store has been touched, and hashing all that it holds. */
#pragma once

#include "common/base/path.h"

#include <stddef.h>
#include <stdint.h>

/* Inode, size and times as text. Any write changes it, even one that puts the old time back. */
typedef struct {
    char text[96];
    int64_t size;
} ContentStamp;

/* Of a file, or of an LMDB store's. */
bool content_stamp(const char *path, ContentStamp *stamp, Error *error);

/* Waits out the tick of the file system's clock, within which a further write would keep the stamp.
 */
void content_settle(const char *path);

/* Is told of each block that has been read, and fails to end the work. */
typedef struct {
    bool (*advance)(void *context, size_t bytes, Error *error);
    void *context;
} ContentWatcher;

/* Of every id. Fails unless the store is as it was at `stamp`. */
bool content_hash(const char *path, const char *stamp, ContentWatcher watcher, uint64_t *hash,
                  Error *error);
