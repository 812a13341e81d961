/* One revision of a model on the Hugging Face hub, kept in the cache that huggingface_hub uses. */
#pragma once

#include "common/hub/transfer.h"

typedef struct {
    Path folder; /* the snapshot, where the files appear */

    Path repository, revision, cache, locks;
    char commit[72];
    Connection *connection; /* NULL when only the cache is used */
} Hub;

/* Settles the commit by asking for a file that the repository must have. With no network, or under
 * HF_HUB_OFFLINE, it takes the one that was last fetched. Closing is safe after a failure. */
bool hub_open(Hub *hub, const char *id, const char *first_file, Error *error);
void hub_close(Hub *hub);

/* Downloads a file unless it is there. One that the repository lacks is no failure. */
bool hub_fetch(Hub *hub, const char *name, Error *error);

/* Whether the repository has a file, without fetching it. */
bool hub_has(Hub *hub, const char *name);

/* Once all is fetched, makes this the commit that the revision means without a network. */
bool hub_finish(const Hub *hub, Error *error);
