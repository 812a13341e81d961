/* Which sample a draw is: a pure function of the data, the seed and the draw's number. */
#pragma once

#include "common/run/dataset.h"

typedef enum { ORDER_RANDOM, ORDER_SHUFFLE, ORDER_SEQUENTIAL } Order;

typedef struct {
    Order order;
    uint64_t seed;
} Sampler;

/* From a resolved data.order. */
Order order_named(const char *name);

/* One of the samples that are not held out. */
int64_t sampler_index(const Sampler *sampler, const Holdout *holdout, int64_t draw);

/* The offset of the first of the draw's seq_len + 1 tokens. */
int64_t sampler_offset(const Sampler *sampler, const Windows *windows, int64_t draw);

/* Replaces the samples by those of `count` draws. */
bool sampler_fill(const Sampler *sampler, Dataset *data, int64_t first, int64_t count,
                  SampleBuffers *samples, Error *error);
