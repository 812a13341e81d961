/* Which window a draw is: a pure function of the data, the seed and the draw's number. */
#pragma once

#include <stdint.h>

typedef enum { ORDER_RANDOM, ORDER_SHUFFLE, ORDER_SEQUENTIAL } Order;

typedef struct {
    Order order;
    uint64_t seed;
    int64_t tokens, seq_len; /* tokens > seq_len */
} Sampler;

/* From a valid data.order. */
Order order_named(const char *name);

/* The offset of the first of the draw's seq_len + 1 tokens. */
int64_t sampler_offset(const Sampler *sampler, int64_t draw);
