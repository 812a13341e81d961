/* The trainer's side of the batches channel. It keeps a window of requests open across whichever
 * loaders are alive, and hands out their replies in the order of the draws. */
#pragma once

#include "common/data/formats/masking.h"
#include "common/run/role.h"

typedef struct Feed Feed;

/* For the steps after `progress`. */
Feed *feed_open(const Role *role, const Progress *progress, Error *error);
void feed_close(Feed *feed);

/* Waits until every micro-batch of the next step is in hand. Fails with STOPPED, or with BAD_INPUT
 * where a loader could not make one. */
bool feed_await(Feed *feed, Error *error);

/* The step's index-th micro-batch. */
const SampleBuffers *feed_batch(const Feed *feed, int64_t index);

/* Done with that step. */
void feed_advance(Feed *feed);

/* Takes replies and sends requests, without waiting. */
void feed_pump(Feed *feed);
