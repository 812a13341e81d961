/* Detects changes to a store, by its metadata or by a hash of all its ids. Stored runs depend on
 * the hash. A store that is missing or has changed is BAD_INPUT. */
#pragma once

#include "common/base/path.h"

/* Inode, size and times as text. Any write changes it, even one that puts the old time back. */
typedef struct {
    char text[96];
    int64_t size;
} ContentStamp;

/* Of a file, or of an LMDB store's. */
bool content_stamp(const char *path, ContentStamp *stamp, Error *error);

/* Waits for the file system's clock to tick, so that a further write would change the stamp. */
void content_wait_for_tick(const char *path);

/* A progress callback for each block. Its failure ends the hashing. */
typedef struct {
    bool (*advance)(void *context, size_t bytes, Error *error);
    void *context;
} ContentWatcher;

/* Of every id. Fails unless the store is as it was at `stamp`. */
bool content_hash(const char *path, const char *stamp, ContentWatcher watcher, uint64_t *hash,
                  Error *error);
