/* The exact k nearest neighbours between two sets of unit vectors, in both directions at once.
 *
 * The cosines are computed a tile at a time and never leave the device. Its memory is bounded
 * whatever the sizes, and the host holds only the lists. */
#pragma once

#include "common/base/progress_bar.h"
#include "common/data/formats/samples.h"
#include "evaluator/vectors.h"
#include "kernels/ops.h"

typedef struct {
    int64_t rows, k;  /* k is at most the rows of the other set */
    Neighbour *lists; /* [rows, k]: nearest first, and of equals the earliest */
} NeighbourLists;

typedef struct {
    NeighbourLists sides[SIDES];
    int64_t done; /* rows of the first set that have been compared with all of the second */
} Nearest;

/* Empty lists, for sets that are not empty. Freeing is safe after a failure, and on {0}. */
bool nearest_create(Nearest *nearest, const Vectors sets[SIDES], int64_t k, Error *error);
void nearest_free(Nearest *nearest);

/* Compares some more rows of the first set with all of the second, on a device in fp32. Between
 * passes the lists may be stored, to go on later on any device. `bar` may be NULL. Fails with
 * STOPPED when the process is asked to stop. */
bool nearest_pass(Nearest *nearest, Device *device, const Vectors sets[SIDES], ProgressBar *bar,
                  Error *error);

static inline bool nearest_is_complete(const Nearest *nearest) {
    return nearest->done == nearest->sides[0].rows;
}

static inline Neighbour *neighbours_of(const NeighbourLists *side, int64_t row) {
    return side->lists + row * side->k;
}

static inline size_t neighbours_size(const NeighbourLists *side, int64_t rows) {
    return (size_t)(rows * side->k) * sizeof(Neighbour);
}
