/* HTTP requests to the hub, or to HF_ENDPOINT, through libcurl. One that is refused with the token
 * is retried without it, and one that fails temporarily is retried with backoff. A refusal is
 * BAD_INPUT; a busy or unreachable hub is FAILURE. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/path.h"

/* Seconds of retries without progress before giving up. The hub's rate limits last five minutes. */
#define HUB_PATIENCE 600.0

typedef struct Connection Connection;

/* The token may be empty. `source` says where it came from, for messages. */
Connection *connection_open(Bytes token, const char *source, Error *error);
void connection_close(Connection *connection);

/* What the hub says of a file. The names are safe to use in a path. */
typedef struct {
    long status;                         /* of HTTP */
    char commit[72], etag[72], code[72]; /* the last is X-Error-Code */
    int64_t size;                        /* or -1 */
} HubFileInfo;

/* Succeeds with status 200, or 404 if the hub has no such file. Retries for `patience` seconds. */
bool transfer_head(Connection *connection, const char *url, double patience, HubFileInfo *remote,
                   Error *error);

/* Appends what the file still lacks, and retries for as long as that makes progress. */
bool transfer_get(Connection *connection, const char *url, int descriptor, int64_t size,
                  const char *name, Error *error);
