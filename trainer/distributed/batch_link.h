/* The socket on which a rank gets its batches, and how loaders learn of it. The first rank's is
 * where the run's settings say. It tells each loader where the others' are; see docs/protocol.md.
 *
 * Their TCP is CURVE, with keys that last for one attempt and are never stored. Only public keys
 * go over MPI. The loaders' secret goes with the list of ranks. */
#pragma once

#include "common/run/role.h"
#include "trainer/distributed/process_group.h"

/* Starts as {0}, and must not be moved. */
typedef struct {
    Link link;
    Network network;  /* of a rank after the first */
    uint64_t attempt; /* random; 0 for a lone trainer */
    int ranks;
    Keyring loaders;          /* in the first rank */
    struct RankPlace *places; /* [ranks] */
} BatchLink;

/* Every rank calls it, and it fails on all or on none. Closing is safe after a failure. */
bool batch_link_open(BatchLink *batch_link, const Role *role, ProcessGroup *group, Error *error);
void batch_link_close(BatchLink *batch_link);

/* Whether the last message, a hello, is from a loader that knows other ranks than this attempt's.
 * The first rank then sends it the list. */
bool batch_link_is_outdated(const BatchLink *batch_link);
void batch_link_send_ranks(BatchLink *batch_link);

/* In the first rank: where another waits for loaders, for a message. */
Label batch_link_place(const BatchLink *batch_link, int rank);
