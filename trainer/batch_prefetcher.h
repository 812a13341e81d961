/* The trainer's side of the batches channel. It keeps a window of requests open across whichever
 * loaders are alive, asks again elsewhere when one lags, and hands out the replies in the order of
 * their sample indices.
 *
 * It has no thread, and borrows the role. A batch is lent until prefetcher_advance. */
#pragma once

#include "common/data/formats/masking.h"
#include "common/run/role.h"

typedef struct Prefetcher Prefetcher;

/* For the steps after `progress`. */
Prefetcher *prefetcher_open(const Role *role, const Progress *progress, Error *error);
void prefetcher_close(Prefetcher *prefetcher);

/* Waits until every micro-batch of the next step is in hand. Fails with STOPPED, or with BAD_INPUT
 * where a loader could not make one. */
bool prefetcher_await(Prefetcher *prefetcher, Error *error);

/* The step's index-th micro-batch. */
const SampleBuffers *prefetcher_batch(const Prefetcher *prefetcher, int64_t index);

/* Done with that step. */
void prefetcher_advance(Prefetcher *prefetcher);

/* Takes replies and sends requests, without waiting. */
void prefetcher_poll(Prefetcher *prefetcher);
