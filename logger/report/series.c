#include "logger/report/series.h"

#include <math.h>

static StepRange range_of(Point point) {
    return (StepRange){.first = point,
                       .low = point,
                       .high = point,
                       .last_step = point.step,
                       .count = 1,
                       .mean_step = (double)point.step,
                       .mean = point.value};
}

static void merge(StepRange *into, const StepRange *other) {
    double share = other->count / (into->count + other->count);
    into->count += other->count;
    into->mean += share * (other->mean - into->mean);
    into->mean_step += share * (other->mean_step - into->mean_step);
    if (other->first.step < into->first.step) into->first = other->first;
    if (other->low.value < into->low.value) into->low = other->low;
    if (other->high.value > into->high.value) into->high = other->high;
    if (other->last_step > into->last_step) into->last_step = other->last_step;
}

void series_put(Series *s, Point point) {
    /* So that differences stay finite, here and in the page. */
    point.value = fmax(-1e300, fmin(point.value, 1e300));
    const StepRange fresh = range_of(point);
    const size_t size = series_size(s);
    if (size == 0 || point.step >= s->latest.step) s->latest = point;

    size_t at = size;
    while (at > 0 && series_ranges(s)[at - 1].first.step >> s->shift > point.step >> s->shift) at--;
    StepRange *before = at > 0 ? &series_ranges(s)[at - 1] : NULL;
    if (before && before->count == 1 && before->first.step == point.step) {
        *before = fresh;
    } else if (before && before->first.step >> s->shift == point.step >> s->shift) {
        merge(before, &fresh);
    } else if (buffer_extend(&s->ranges, sizeof fresh)) {
        memmove(series_ranges(s) + at + 1, series_ranges(s) + at, (size - at) * sizeof fresh);
        series_ranges(s)[at] = fresh;
    }
}

void series_cut(Series *s, int64_t step) {
    size_t size = series_size(s);
    if (size == 0 || s->latest.step < step) return;
    while (size > 0 && series_ranges(s)[size - 1].first.step >= step) size--;
    s->ranges.size = size * sizeof(StepRange);
    if (size == 0) return;

    /* Of a range that is cut in two, only the points that are still known can stay. */
    StepRange *last = &series_ranges(s)[size - 1];
    if (last->last_step >= step) {
        const StepRange low = range_of(last->low), high = range_of(last->high);
        *last = range_of(last->first);
        if (low.last_step < step && low.last_step != last->first.step) merge(last, &low);
        if (high.last_step < step && high.last_step != last->first.step) merge(last, &high);
    }
    s->latest = (Point){.step = last->last_step, .value = last->mean};
}

void series_limit(Series *s, size_t limit) {
    while (series_size(s) > limit) {
        StepRange *all = series_ranges(s);
        size_t kept = 1;
        s->shift++;
        for (size_t i = 1; i < series_size(s); i++) {
            if (all[i].first.step >> s->shift == all[kept - 1].first.step >> s->shift)
                merge(&all[kept - 1], &all[i]);
            else
                all[kept++] = all[i];
        }
        s->ranges.size = kept * sizeof(StepRange);
    }
}
