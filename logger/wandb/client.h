/* Requests to a W&B server, retried as the official client does. */
#pragma once

#include "common/base/path.h"
#include "logger/sink.h"

#include <curl/curl.h>

typedef struct {
    const Run *run;
    Path base, host; /* the address with no user, password or final slash; its host and port */
    CURL *curl;
    struct curl_slist *headers;
    Buffer key, reply;
    double expiry;   /* of the request under way */
    bool own_server; /* the user named it */
    bool reached, warned;
    struct {
        bool from_wandb, at_metric_limit;
    } answer; /* what the latest one's headers said */
} Client;

/* Finds the server and the key, and sends nothing. Closing is safe after a failure, and on {0}. */
bool client_open(Client *client, const Run *run, Error *error);
void client_close(Client *client);

/* These return once the server has taken the request or refused it for good, or the run's deadline
 * or patience has run out. */

/* Releases `variables`. Returns the reply's `field`, which may be JSON's null, or NULL. */
json_t *client_query(Client *client, const char *query, json_t *variables, const char *field,
                     Error *error);
bool client_stream(Client *client, const char *path, Bytes body, Error *error);

/* Appends a slash and one part of a URL's path. */
void client_append_part(const Client *client, Buffer *url, const char *part);
