/* Requests to a W&B server, retried as the official client does. A request blocks until the server
 * has taken it or refused it for good, or the run's deadline or timeout has passed. A client
 * belongs to one thread, borrows the Run, and must not move once open. No error quotes the key. */
#pragma once

#include "logger/sink.h"

#include <curl/curl.h>

typedef struct {
    const Run *run;
    Buffer base, host; /* the address with no user, password or final slash; its host and port */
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

/* A GraphQL query. Releases `variables`. The caller owns the reply's `field`, which may be null. */
json_t *client_query(Client *client, const char *query, json_t *variables, const char *field,
                     Error *error);

/* Posts to a run's file stream. Releases `body`. */
bool client_stream(Client *client, const char *path, json_t *body, Error *error);

/* Appends a slash and one part of a URL's path. */
void client_append_part(const Client *client, Buffer *url, const char *part);
