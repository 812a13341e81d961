/* A token file: little-endian uint16 with no header, memory-mapped. */
#pragma once

#include "common/base/files.h"

#include <stdint.h>

typedef struct {
    Mapping file;
    Path name; /* for messages */
    int64_t count;
    int64_t vocabulary; /* reads refuse an id from this on */
    size_t touched;     /* bytes that reads may have made resident */
} TokenStore;

/* Whether a path names tokens, rather than text. */
bool store_is_tokens(const char *path);

/* Fails unless this many tokens make a whole window. */
bool store_check_length(const char *path, int64_t count, int64_t seq_len, Error *error);

/* Checks the length. Closing is safe after a failure, and on {0}. */
bool store_open(TokenStore *store, const char *path, int64_t seq_len, int64_t vocabulary,
                Error *error);
void store_close(TokenStore *store);

/* Window i is tokens i T to i T + T inclusive. */
static inline int64_t store_windows(const TokenStore *store, int64_t seq_len) {
    return (store->count - 1) / seq_len;
}

/* Fails on an id outside the vocabulary. Resident memory stays bounded however much is read. */
bool store_read(TokenStore *store, int64_t offset, int64_t count, int32_t *tokens, Error *error);

/* Reads as much of the start as takes no noticeable time, to find a bad id before training. */
bool store_check(TokenStore *store, Error *error);
