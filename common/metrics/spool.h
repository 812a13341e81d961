/* A sender's records that the logger has not acknowledged, in a file that outlives the sender. */
#pragma once

#include "common/base/buffer.h"

#include <stdint.h>

typedef struct {
    int descriptor;
    int64_t attempt;   /* one more than when the file was last opened */
    int64_t head, end; /* the offsets between which records wait */
} Spool;

/* A new file, or one with no readable header, has attempt 0; the caller then sets one. */
bool spool_open(Spool *spool, const char *path, Error *error);
bool spool_set_attempt(Spool *spool, int64_t attempt, Error *error);
void spool_close(Spool *spool);

/* On failure errno is set, and the spool is as it was. */
bool spool_append(Spool *spool, Bytes record);

/* Puts it on disk, or leaves errno set. */
bool spool_sync(const Spool *spool);

/* The oldest records, whole, up to a few hundred kilobytes. Empty when none waits. */
void spool_peek(Spool *spool, Buffer *records);

/* Forgets this many bytes of the oldest. */
void spool_pop(Spool *spool, size_t size);
