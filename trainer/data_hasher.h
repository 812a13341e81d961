/* Hashes the run's data on a thread of its own while training goes on, so that a resume can tell
 * whether it has changed. It borrows the role. */
#pragma once

#include "common/run/data_hashes.h"
#include "common/run/role.h"

typedef struct DataHasher DataHasher;

DataHasher *hasher_open(const Role *role, Error *error);

/* Keeps the hashes made so far for the next attempt. Accepts NULL. */
void hasher_close(DataHasher *hasher);

/* Lent until it is closed. */
Digests *hasher_digests(const DataHasher *hasher);

/* Fails if the data could not be read, or changed under it. */
bool hasher_check(DataHasher *hasher, Error *error);

/* Lets it finish, for a checkpoint that may be the last. A stop allows it a few seconds only. */
void hasher_await(DataHasher *hasher, int64_t step);
