/* The trainer's side of the weights channel, on a thread of its own. It offers the manager's
 * folders to the evaluators, serves them in chunks, and takes the scores. evaluator/subscriber.h is
 * the other side.
 *
 * It borrows the role and the manager. If its thread fails, so does every later call that can. */
#pragma once

#include "common/run/role.h"
#include "trainer/checkpoint/manager.h"

typedef struct Publisher Publisher;

Publisher *publisher_open(const Role *role, CheckpointManager *manager, Error *error);
void publisher_close(Publisher *publisher);

/* Fails if the thread has. */
bool publisher_check(Publisher *publisher, Error *error);

/* These fail with STOPPED, or once no score has come for too long. */

/* Waits until everything up to a step is scored. */
bool publisher_drain(Publisher *publisher, int64_t step, Error *error);

/* Waits while the evaluators on this machine are several sets of weights behind. */
bool publisher_await_room(Publisher *publisher, int64_t step, Error *error);

/* Whether the logger has the scores of every evaluator that is still connected. */
bool publisher_all_logged(Publisher *publisher);

/* Records that a folder will never be scored. */
void record_unscored(Metrics *metrics, const EvalJob *job);
