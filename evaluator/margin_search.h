/* Margin-based search (Artetxe and Schwenk, 2019), a tile of the cosines at a time. */
#pragma once

#include "evaluator/vectors.h"

typedef enum { MARGIN_RATIO, MARGIN_DISTANCE, MARGIN_ABSOLUTE, MARGINS } Margin;

/* MARGINS for an unknown name. */
Margin margin_named(const char *name);

typedef struct {
    Margin margin;
    int64_t k;
    int threads; /* 0 for one per core */
} Search;

/* Gives each query the row of its best candidate: the first of equals, or -1 where it is not
 * finite. Both sets are of unit length. It runs on the CPU in float32, so a model scores alike
 * anywhere. */
bool search_best(const Search *search, const Vectors *queries, const Vectors *candidates,
                 int64_t *picks, Error *error);
