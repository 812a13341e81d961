#include "logger/report/series.h"

#include <math.h>

static Stretch stretch_of(Point point) {
    return (Stretch){point, point, point, point.step, 1, (double)point.step, point.value};
}

static void merge(Stretch *into, const Stretch *other) {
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
    const Stretch fresh = stretch_of(point);
    const size_t size = series_size(s);
    if (size == 0 || point.step >= s->latest.step) s->latest = point;

    size_t at = size;
    while (at > 0 && series_stretches(s)[at - 1].first.step >> s->shift > point.step >> s->shift)
        at--;
    Stretch *before = at > 0 ? &series_stretches(s)[at - 1] : NULL;
    if (before && before->count == 1 && before->first.step == point.step) {
        *before = fresh;
    } else if (before && before->first.step >> s->shift == point.step >> s->shift) {
        merge(before, &fresh);
    } else if (buffer_extend(&s->stretches, sizeof fresh)) {
        memmove(series_stretches(s) + at + 1, series_stretches(s) + at, (size - at) * sizeof fresh);
        series_stretches(s)[at] = fresh;
    }
}

void series_cut(Series *s, int64_t step) {
    size_t size = series_size(s);
    if (size == 0 || s->latest.step < step) return;
    while (size > 0 && series_stretches(s)[size - 1].first.step >= step) size--;
    s->stretches.size = size * sizeof(Stretch);
    if (size == 0) return;

    /* Of a stretch that is cut in two, only the points that are still known can stay. */
    Stretch *last = &series_stretches(s)[size - 1];
    if (last->last_step >= step) {
        const Stretch low = stretch_of(last->low), high = stretch_of(last->high);
        *last = stretch_of(last->first);
        if (low.last_step < step && low.last_step != last->first.step) merge(last, &low);
        if (high.last_step < step && high.last_step != last->first.step) merge(last, &high);
    }
    s->latest = (Point){last->last_step, last->mean};
}

void series_limit(Series *s, size_t limit) {
    while (series_size(s) > limit) {
        Stretch *all = series_stretches(s);
        size_t kept = 1;
        s->shift++;
        for (size_t i = 1; i < series_size(s); i++) {
            if (all[i].first.step >> s->shift == all[kept - 1].first.step >> s->shift)
                merge(&all[kept - 1], &all[i]);
            else
                all[kept++] = all[i];
        }
        s->stretches.size = kept * sizeof(Stretch);
    }
}
