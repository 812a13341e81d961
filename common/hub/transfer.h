/* Requests to the hub, or to whatever HF_ENDPOINT names, through libcurl. A request that the hub
 * refuses with the token is made again without it, and one that may pass later is repeated. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/path.h"

#include <stdint.h>

/* Seconds after which a request that gets nowhere is not repeated. The hub's rate limits last five
 * minutes. */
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
} Remote;

/* Succeeds if the hub has the file, or says that it has not: the status is then 404. */
bool transfer_head(Connection *connection, const char *url, double patience, Remote *remote,
                   Error *error);

/* Completes a file that may hold the start already, and tries again as long as that gets further.
 */
bool transfer_get(Connection *connection, const char *url, int descriptor, int64_t size,
                  const char *name, Error *error);
