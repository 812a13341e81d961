/* The trainer's side of the weights channel, on a thread of its own: it offers the archive's
 * folders to the evaluators, serves them in chunks, and takes the scores. */
#pragma once

#include "common/run/role.h"
#include "trainer/archive.h"

typedef struct Publisher Publisher;

Publisher *publisher_open(const Role *role, Archive *archive, Error *error);
void publisher_close(Publisher *publisher);

/* Fails if the thread has. */
bool publisher_check(Publisher *publisher, Error *error);

/* Waits until everything up to a step is scored or skipped. Fails with STOPPED, or after
 * eval.timeout. */
bool publisher_drain(Publisher *publisher, int64_t step, Error *error);
