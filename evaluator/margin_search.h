/* Margin-based search (Artetxe and Schwenk, 2019): a pair's cosine is set against the mean cosine
 * of both sentences' nearest neighbours. */
#pragma once

#include "evaluator/nearest.h"

typedef enum { MARGIN_RATIO, MARGIN_DISTANCE, MARGIN_ABSOLUTE, MARGINS } Margin;

/* MARGINS for an unknown name. */
Margin margin_named(const char *name);

/* The same for the value of --margin. */
bool margin_parse(const char *name, Margin *margin, Error *error);

/* Of a pair with this cosine, which is these rows of the two sets. */
double margin_score(const Nearest *nearest, Margin margin, const int64_t rows[SIDES],
                    double cosine);

/* The rows of both sets whose neighbours' mean cosine is not positive. A ratio over such a mean
 * may rank the worst pair first. */
int64_t margin_count_isolated(const Nearest *nearest);

/* The neighbour of a row with the highest margin: the first of equals. */
Neighbour margin_pick(const Nearest *nearest, Margin margin, int side, int64_t row);

typedef struct {
    Margin margin;
    int64_t k;
    Device *device;   /* in fp32; or NULL for the CPU, so that a model scores alike anywhere */
    int threads;      /* of that CPU; 0 for one per core */
    ProgressBar *bar; /* or NULL */
} Search;

/* Both sets are of unit length. The caller frees `nearest`, also after a failure. */
bool search_nearest(const Search *search, const Vectors sets[SIDES], Nearest *nearest,
                    Error *error);

/* Gives each query the row of its best candidate, or -1 where it is not finite. */
bool search_best(const Search *search, const Vectors *queries, const Vectors *candidates,
                 int64_t *picks, Error *error);
