/* Downloads into a cache that other processes, perhaps on other machines, use at the same time.
 * Each writes a partial file of its own, and only one that has passed its check becomes the blob.
 * A lock merely saves downloading twice: on some file systems everyone gets it. */
#pragma once

#include "common/hub/transfer.h"

typedef struct {
    Path path, lock;
    Path name; /* OWNER/NAME/FILE, for messages */
    const char *url;
    int64_t size;
} Blob;

/* Does nothing if the blob is there and intact. Resumes what an earlier process left. */
bool blob_download(const Blob *blob, Connection *connection, Error *error);

/* Removes our partial files whose blob is there, or that nobody has added to for a week. */
void blobs_sweep(const char *folder);
