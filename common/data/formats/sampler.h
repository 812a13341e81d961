/* Which of the data's samples a run takes at each sample index: a pure function of the data's size,
 * the seed and that index. So loaders hold no state. Stored runs depend on every value here. */
#pragma once

#include "common/data/formats/mixture.h"

typedef enum { ORDER_RANDOM, ORDER_SHUFFLE, ORDER_SEQUENTIAL } Order;

typedef struct {
    Order order;
    uint64_t seed;
    Mixture mixture; /* borrowed. Each source goes by the order on its own */
} Sampler;

/* From a resolved data.order. */
Order order_named(const char *name);

/* One of the samples that are not held out. */
int64_t sampler_index(const Sampler *sampler, const Holdout *holdout, int64_t sample);

/* The offset of the first of a window's seq_len + 1 tokens, which lie within one source. */
int64_t sampler_offset(const Sampler *sampler, const Windows *windows, int64_t sample);
