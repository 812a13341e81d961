/* An unnamed temporary file for token ids: written once, then read back. Closing it removes it, and
 * is safe on {0}. */
#pragma once

#include "common/base/files.h"

typedef struct {
    FILE *file;
    Path near;
} TokenSpool;

/* On the file system where the store will be. */
bool token_spool_open(TokenSpool *spool, const char *near, Error *error);
void token_spool_close(TokenSpool *spool);

bool token_spool_write(TokenSpool *spool, Bytes bytes, Error *error);

/* Ends the writing, and goes to the start. */
bool token_spool_rewind(TokenSpool *spool, Error *error);

/* Appends the next bytes. */
bool token_spool_read(TokenSpool *spool, size_t size, Buffer *out, Error *error);
bool token_spool_read_at(TokenSpool *spool, int64_t offset, void *out, size_t size, Error *error);
