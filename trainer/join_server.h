/* The trainer's side of the join channel, on a thread of its own. It tells each process of
 * `millrace start` the run's settings and data hashes, and later that the run is over.
 * pipelines/remote/join.h is the other side. It borrows the role and the digests. */
#pragma once

#include "common/run/data_hashes.h"
#include "common/run/role.h"

typedef struct JoinServer JoinServer;

/* Remote roles check their data against `digests`. Of data that only they have, the first one's
 * digest is put there. */
JoinServer *join_server_open(const Role *role, Digests *digests, Error *error);

/* With `finished`, the remote roles are told to end. Accepts NULL. */
void join_server_close(JoinServer *server, bool finished);
