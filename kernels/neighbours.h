/* A list of nearest neighbours, as every back end keeps it. */
#pragma once

#include "kernels/ops.h"

/* Puts the row in its place if it is nearer than the last of the k, which then drops out. Rows must
 * be offered in rising order. */
EVERYWHERE void offer_neighbour(Neighbour *list, int64_t k, float cosine, int64_t row) {
    int64_t at = k - 1;
    if (!(cosine > list[at].cosine)) return;
    for (; at > 0 && cosine > list[at - 1].cosine; at--) list[at] = list[at - 1];
    list[at].cosine = cosine;
    list[at].row = (int32_t)row;
}
