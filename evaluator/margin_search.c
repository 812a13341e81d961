#include "evaluator/margin_search.h"

#include "kernels/device.h"

#include <math.h>
#include <string.h>

Margin margin_named(const char *name) {
    static const char *const names[MARGINS] = {"ratio", "distance", "absolute"};
    Margin margin = 0;
    while (margin < MARGINS && strcasecmp(name, names[margin]) != 0) margin++;
    return margin;
}

bool margin_parse(const char *name, Margin *margin, Error *error) {
    return (*margin = margin_named(name)) < MARGINS ||
           FAIL(error, BAD_INPUT, "--margin is '%s', but must be ratio, distance or absolute",
                name);
}

static double mean_cosine(const NeighbourLists *side, int64_t row) {
    const Neighbour *list = neighbours_of(side, row);
    double sum = 0;
    for (int64_t i = 0; i < side->k; i++) sum += list[i].cosine;
    return sum / (double)side->k;
}

double margin_score(const Nearest *n, Margin margin, const int64_t rows[SIDES], double cosine) {
    if (margin == MARGIN_ABSOLUTE) return cosine;
    const double neighbours =
        (mean_cosine(&n->sides[0], rows[0]) + mean_cosine(&n->sides[1], rows[1])) / 2;
    return margin == MARGIN_RATIO ? cosine / neighbours : cosine - neighbours;
}

int64_t margin_count_isolated(const Nearest *n) {
    int64_t count = 0;
    for (const NeighbourLists *side = n->sides; side < n->sides + SIDES; side++)
        for (int64_t row = 0; row < side->rows; row++) count += mean_cosine(side, row) <= 0;
    return count;
}

Neighbour margin_pick(const Nearest *n, Margin margin, int side, int64_t row) {
    const Neighbour *list = neighbours_of(&n->sides[side], row);
    Neighbour chosen = list[0];
    double best = -INFINITY;
    int64_t rows[SIDES] = {row, row};
    for (int64_t i = 0; i < n->sides[side].k && list[i].row >= 0; i++) {
        rows[!side] = list[i].row;
        const double score = margin_score(n, margin, rows, list[i].cosine);
        if (!(score > best)) continue;
        best = score;
        chosen = list[i];
    }
    return chosen;
}

bool search_nearest(const Search *s, const Vectors sets[SIDES], Nearest *nearest, Error *error) {
    if (!nearest_create(nearest, sets, s->k, error)) return false;
    const char *why = NULL;
    Device *device = s->device;
    if (!device) device = device_open(&(DeviceRequest){.name = "cpu", .threads = s->threads}, &why);
    bool ok = device || FAIL(error, FAILURE, "%s", why);
    while (ok && !nearest_is_complete(nearest))
        ok = nearest_pass(nearest, device, sets, s->bar, error);
    if (s->bar) progress_bar_end(s->bar);
    if (!s->device) device_close(device);
    return ok;
}

bool search_best(const Search *s, const Vectors *queries, const Vectors *candidates, int64_t *picks,
                 Error *error) {
    SCOPED(nearest_free) Nearest nearest = {0};
    if (!search_nearest(s, (Vectors[]){*queries, *candidates}, &nearest, error)) return false;
    for (int64_t i = 0; i < queries->rows; i++)
        picks[i] = margin_pick(&nearest, s->margin, 0, i).row;
    return true;
}
