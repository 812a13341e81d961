/* The trainer's side of the join channel, on a thread of its own: it tells the processes of
 * `millrace start` which run this is, and when it is over. */
#pragma once

#include "common/run/data_hashes.h"
#include "common/run/role.h"

typedef struct Door Door;

/* Guests check their data against `digests`. Of data that only they have, the first one's digest is
 * put there. */
Door *door_open(const Role *role, Digests *digests, Error *error);

/* With `finished`, the guests are told to end. Accepts NULL. */
void door_close(Door *door, bool finished);
