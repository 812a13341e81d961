/* One revision of a model on the Hugging Face hub, kept in the cache that huggingface_hub uses.
 * Other processes may share that cache. The files outlast the Hub. */
#pragma once

#include "common/hub/transfer.h"

typedef struct {
    Path folder; /* the snapshot, where the files appear */

    Path repository, revision, cache, locks;
    char commit[72];
    Buffer url;             /* of the last request */
    Connection *connection; /* NULL when only the cache is used */
} Hub;

/* Resolves the revision to a commit by asking for the `wanted` list of files, of which the
 * repository must have one. With no network, or under HF_HUB_OFFLINE, it takes the commit that was
 * last fetched; if that has one of the files, a busy hub is not waited for long. */
bool hub_open(Hub *hub, const char *id, const char *wanted, Error *error);
void hub_close(Hub *hub);

/* Downloads a file unless it is there and intact. One that the repository lacks is no failure. */
bool hub_fetch(Hub *hub, const char *name, Error *error);

/* Whether the repository has a file, without fetching it. */
bool hub_has(Hub *hub, const char *name);

/* Once all is fetched, makes this the commit that the revision means without a network. */
bool hub_finish(const Hub *hub, Error *error);

/* Fails if a path is a snapshot's link to a blob that is damaged or gone. */
bool hub_check_link(const char *path, Error *error);
