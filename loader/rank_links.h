/* A loader's links to the ranks after the first, for one attempt of the trainer. It reaches them as
 * it does the first: by a socket file where it can, by dialling them, or by listening. */
#pragma once

#include "common/run/role.h"

/* Starts as {0}, which is no ranks, and must not be moved. */
typedef struct {
    uint64_t attempt;
    int count; /* of those ranks */
    Network network;
    Link *links; /* one for each rank in reach, or one that all of them dial */
    int link_count;
    zmq_pollitem_t *items;
} RankLinks;

/* From the `ranks` message that has just come on the link to the first. Closing is safe after a
 * failure, and leaves {0}. */
bool rank_links_open(RankLinks *ranks, const Role *role, const Link *first, Error *error);
void rank_links_close(RankLinks *ranks);

/* As link_wait does, on these links, the first rank's and a request to stop. */
void rank_links_wait(RankLinks *ranks, Link *first, double seconds);
