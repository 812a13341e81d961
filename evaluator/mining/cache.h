/* The folder in which mining keeps its work, so that a job goes on where it was.
 *
 * A file is named by a hash of all that decides its content, and only its owner can read it. */
#pragma once

#include "common/base/path.h"

typedef enum { CACHE_VECTORS, CACHE_NEIGHBOURS, CACHE_KINDS } CacheKind;

typedef struct {
    Path folder; /* empty where nothing is kept */
    bool chosen; /* by the user, so it must work */
} Cache;

/* `choice` is a folder, "none", or NULL for the user's cache. It writes nothing. */
bool cache_choose(Cache *cache, const char *choice, Error *error);

static inline bool cache_keeps(const Cache *cache) {
    return *cache->folder.text != '\0';
}

Path cache_path(const Cache *cache, CacheKind kind, uint64_t key);

/* Opens or creates a file of vectors, with its space on disk, and waits until no other job has it.
 * The caller unlocks the descriptor with flock, and closes it; -1 is failure.
 *
 * Where nothing is kept the file is a temporary one. If a folder that the user did not choose
 * cannot take it, there is a warning, and nothing more is kept. */
int cache_open_vectors(Cache *cache, uint64_t key, int64_t size, Error *error);
