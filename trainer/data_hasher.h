/* Hashes the run's data on a thread of its own, while training goes on. */
#pragma once

#include "common/run/data_hashes.h"
#include "common/run/role.h"

typedef struct Hasher Hasher;

Hasher *hasher_open(const Role *role, Error *error);

/* Keeps the hashes made so far for the next attempt. Accepts NULL. */
void hasher_close(Hasher *hasher);

/* Lent until it is closed. */
Digests *hasher_digests(const Hasher *hasher);

/* Fails if the data could not be read, or changed under it. */
bool hasher_check(Hasher *hasher, Error *error);

/* Lets it finish, for a checkpoint that may be the last. A stop allows it a few seconds only. */
void hasher_await(Hasher *hasher, int64_t step);
