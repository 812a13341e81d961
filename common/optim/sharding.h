/* How ranks divide the trainable elements of a Layout, as in stage 1 of ZeRO (Rajbhandari et al.,
 * 2020). Every element has an owner, which sums its gradient and saves its moments. Sharded, only
 * the owner keeps those moments and updates it; otherwise every rank does. The owners are the same
 * either way, and so are the sums and the weights.
 *
 * Vectors are few, and passes read them in float32, so every rank updates them all. */
#pragma once

#include "common/nn/parameters.h"

/* Consecutive slices that go through the network together. */
typedef struct {
    int64_t first, end; /* elements */
    const Slice *slices;
    int64_t slice_count;
} Bucket;

/* In rising order. */
typedef struct {
    Share *items;
    int64_t count;
} Shares;

/* The model's arena owns the arrays. */
typedef struct {
    int rank, ranks;
    bool sharded;
    Bucket *buckets; /* of the matrices, in rising order */
    int64_t bucket_count;
    Bucket vectors;
    Shares held;  /* what this rank updates, with its place in the rank's moments */
    Shares owned; /* the part of that which it owns */
    /* The elements of moments that the fullest rank holds: for the matrices, which come first, and
     * in all. */
    int64_t held_matrices, held_length;
} Sharding;

/* The work of updating a matrix that one rank must have whole; 0 for a tensor that may be cut. */
typedef double TensorCost(const Tensor *tensor);

/* Fills in the rest, given `rank`, `ranks` and `sharded`. `cost` may be NULL. */
bool sharding_plan(Sharding *sharding, const Layout *layout, TensorCost *cost, Arena *arena,
                   Error *error);

static inline int64_t shares_length(Shares shares) {
    int64_t length = 0;
    for (int64_t i = 0; i < shares.count; i++) length += shares.items[i].count;
    return length;
}
