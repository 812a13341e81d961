/* A file whose content follows from the journal. It is written from the start each time, but what
 * it already holds is only compared, so a program that is reading it sees it grow and no more.
 * From the first difference on, such as a torn end, it is replaced. Writes are buffered, and
 * the next spill or flush reports their failure. Closing is safe after a failure, and on {0}. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/path.h"

typedef struct {
    Path path;
    bool open;
    int descriptor;
    int64_t size, written; /* of all that was written, and of what has left `pending` */
    int64_t old_size;      /* where the content that is yet to be compared ends */
    Buffer pending;
} RewritableFile;

/* Makes its folder too, and refuses a link or a pipe. */
bool rewritable_open(RewritableFile *file, const char *path, Error *error);
void rewritable_close(RewritableFile *file);
void rewritable_write(RewritableFile *file, const void *data, size_t size);

/* Call between records. Writes out what is pending, if that is much. */
bool rewritable_spill(RewritableFile *file, Error *error);

/* Makes the file hold exactly what was written, and with `last` syncs it. */
bool rewritable_flush(RewritableFile *file, bool last, Error *error);
