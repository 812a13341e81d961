/* Requests to the hub, or to whatever HF_ENDPOINT names, through libcurl. */
#pragma once

#include "common/base/path.h"

#include <stdint.h>

typedef struct Connection Connection;

Connection *connection_open(const char *token, Error *error);
void connection_close(Connection *connection);

/* What the hub says of a file. The two names are safe to use in a path. */
typedef struct {
    long status; /* of HTTP */
    char commit[72], etag[72];
    int64_t size; /* or -1 */
} Remote;

/* Fails only if no answer came. */
bool transfer_head(Connection *connection, const char *url, Remote *remote, Error *error);

/* Completes a file that may hold the start already, and tries again as long as that gets further.
 */
bool transfer_get(Connection *connection, const char *url, int descriptor, int64_t size,
                  const char *name, Error *error);
