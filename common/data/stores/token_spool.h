/* Ids on their way from text to a store, in a file with no name. Nothing that users can see is
 * written until all the input has been read and found good. */
#pragma once

#include "common/base/files.h"

/* Closing is safe after a failure, and on {0}. */
typedef struct {
    FILE *file;
    Path near;
} IdSpool;

/* On the file system where the store will be. */
bool id_spool_open(IdSpool *spool, const char *near, Error *error);
void id_spool_close(IdSpool *spool);

bool id_spool_write(IdSpool *spool, Bytes bytes, Error *error);

/* From here on it is read. */
bool id_spool_rewind(IdSpool *spool, Error *error);

/* Appends the next bytes. */
bool id_spool_read(IdSpool *spool, size_t size, Buffer *out, Error *error);
bool id_spool_read_at(IdSpool *spool, int64_t offset, void *out, size_t size, Error *error);
