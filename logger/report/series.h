/* One curve, in bounded memory. It keeps every point until there are too many, and from then on
 * the mean and the extremes of equal ranges of steps, so that no spike is lost. */
#pragma once

#include "common/base/buffer.h"

typedef struct {
    int64_t step;
    double value;
} Point;

typedef struct {
    Point first, low, high;
    int64_t last_step;
    double count, mean_step, mean;
} StepRange;

/* Starts as {0}. The owner frees `ranges`, and checks it for a lack of memory. */
typedef struct {
    Buffer ranges;   /* in order */
    int shift;       /* a range is 2^shift steps */
    Point latest;    /* at the highest step */
    int64_t attempt; /* for the owner's use */
} Series;

static inline size_t series_size(const Series *series) {
    return series->ranges.size / sizeof(StepRange);
}

static inline StepRange *series_ranges(const Series *series) {
    return (void *)series->ranges.data;
}

/* Takes a finite value at any step from 0. One that is alone at its step is replaced. */
void series_put(Series *series, Point point);

/* Forgets this step and all later ones. */
void series_cut(Series *series, int64_t step);

/* Widens the ranges until there are at most this many, which is 1 or more. */
void series_limit(Series *series, size_t limit);
