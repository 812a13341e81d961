/* A rank's side of the batches channel. It keeps a window of requests open across whichever
 * loaders are alive, asks again elsewhere when one lags, and hands out the replies in the order of
 * their sample indices. Of each step, a rank takes train.accumulate micro-batches in a row.
 *
 * It has no thread, and borrows the role. A batch is lent until prefetcher_advance. */
#pragma once

#include "common/data/formats/masking.h"
#include "trainer/distributed/batch_link.h"

typedef struct Prefetcher Prefetcher;

/* For the rank's micro-batches of the steps after `progress`. Borrows the link. */
Prefetcher *prefetcher_open(const Role *role, BatchLink *link, const Progress *progress,
                            Error *error);
void prefetcher_close(Prefetcher *prefetcher);

/* Has the first rank start or stop fetching another's micro-batches too. */
void prefetcher_fetch_for(Prefetcher *prefetcher, int rank, bool wanted);

/* Waits until all that it fetches of the next step is in hand, which sets `ready`, but for no
 * longer than `seconds` or a request to stop. Fails with BAD_INPUT where a loader could not make a
 * batch. */
bool prefetcher_await(Prefetcher *prefetcher, double seconds, bool *ready, Error *error);

/* Whether a loader has spoken in the last few seconds, as a live one does. */
bool prefetcher_has_loader(const Prefetcher *prefetcher);

/* That rank's index-th micro-batch of the step. */
const SampleBuffers *prefetcher_batch(const Prefetcher *prefetcher, int rank, int64_t index);

/* An empty one of this rank's, for the caller to fill in a loader's stead. */
SampleBuffers *prefetcher_supply(Prefetcher *prefetcher, int64_t index);

/* Done with that step. */
void prefetcher_advance(Prefetcher *prefetcher);

/* Takes replies and sends requests, without waiting. */
void prefetcher_poll(Prefetcher *prefetcher);
