/* A file whose content follows from the journal. It is written from the start each time, but what
 * it already holds is only compared, so a program that is reading it sees it grow and no more.
 * From the first difference on, such as a torn end, it is replaced. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/path.h"

#include <stdint.h>

typedef struct {
    Path path;
    bool open;
    int descriptor;
    int64_t size, settled; /* of all that was written, and of what has left `pending` */
    int64_t inherited;     /* where the content that is yet to be compared ends */
    Buffer pending;
} Mirror;

/* Makes its folder too, and refuses a link or a pipe. Closing is safe after a failure, and on {0}.
 */
bool mirror_open(Mirror *mirror, const char *path, Error *error);
void mirror_close(Mirror *mirror);

void mirror_write(Mirror *mirror, const void *data, size_t size);
void mirror_write_number(Mirror *mirror, uint64_t number, size_t size); /* little-endian */

/* Call between records. Writes out what is pending, if that is much. */
bool mirror_check(Mirror *mirror, Error *error);

/* Makes the file hold exactly what was written, and with `last` puts it on disk. */
bool mirror_flush(Mirror *mirror, bool last, Error *error);
