/* A sender's records that the logger has not acknowledged, in a file that outlives the sender. It
 * is a queue of MessagePack maps, for one thread at a time. Closing is safe after a failure. */
#pragma once

#include "common/base/buffer.h"

typedef struct {
    int descriptor;
    int64_t attempt;   /* one more than when the file was last opened */
    int64_t head, end; /* the offsets between which records wait */
} Spool;

/* Cuts off a torn last record. A new file, or one with no valid header, has attempt 0; the caller
 * then sets one. */
bool spool_open(Spool *spool, const char *path, Error *error);
bool spool_set_attempt(Spool *spool, int64_t attempt, Error *error);
void spool_close(Spool *spool);

/* On failure these set errno, and the spool is as it was. */
bool spool_append(Spool *spool, Bytes record);
bool spool_sync(const Spool *spool);

/* Peeking gives the oldest records, whole, up to a few hundred kilobytes, or nothing if none waits.
 * Popping drops that many bytes of them. */
void spool_peek(Spool *spool, Buffer *records);
void spool_pop(Spool *spool, size_t size);
