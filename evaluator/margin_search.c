#include "evaluator/margin_search.h"

#include "common/base/process.h"
#include "common/nn/arena.h"
#include "kernels/device.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TILE = 1024 };

Margin margin_named(const char *name) {
    static const char *const names[MARGINS] = {"ratio", "distance", "absolute"};
    Margin margin = 0;
    while (margin < MARGINS && strcasecmp(name, names[margin]) != 0) margin++;
    return margin;
}

/* For each row of one set, its k nearest of the other so far, nearest first. */
typedef struct {
    int64_t k;
    Neighbour *lists;
    float *kth_cosine; /* the last cosine of each list, which is all that most comparisons read */
} Nearest;

static bool nearest_create(Nearest *n, Arena *arena, int64_t rows, int64_t k, int64_t others,
                           Error *error) {
    n->k = k < others ? k : others;
    n->lists = arena_host(arena, (size_t)(rows * n->k) * sizeof *n->lists, NULL, error);
    n->kth_cosine = arena_host(arena, (size_t)rows * sizeof *n->kth_cosine, NULL, error);
    if (!n->lists || !n->kth_cosine) return false;
    for (int64_t i = 0; i < rows * n->k; i++)
        n->lists[i] = (Neighbour){.cosine = -INFINITY, .row = -1};
    for (int64_t i = 0; i < rows; i++) n->kth_cosine[i] = -INFINITY;
    return true;
}

static void admit(const Nearest *n, int64_t row, float cosine, int64_t other) {
    Neighbour *list = n->lists + row * n->k;
    int64_t at = n->k - 1;
    for (; at > 0 && list[at - 1].cosine < cosine; at--) list[at] = list[at - 1];
    list[at] = (Neighbour){.cosine = cosine, .row = (int32_t)other};
    n->kth_cosine[row] = list[n->k - 1].cosine;
}

static double mean_cosine(const Nearest *n, int64_t row) {
    double sum = 0;
    for (int64_t i = 0; i < n->k; i++) sum += n->lists[row * n->k + i].cosine;
    return sum / (double)n->k;
}

typedef struct {
    Device *device;
    Arena arena;
    void *queries, *candidates, *cosines;
    float *host;
    Nearest forward, backward;
} Tiles;

static void plan(Tiles *t, int64_t width) {
    t->queries = arena_take(&t->arena, TILE, width, sizeof(float));
    t->candidates = arena_take(&t->arena, TILE, width, sizeof(float));
    t->cosines = arena_take(&t->arena, TILE, TILE, sizeof(float));
}

/* Returns the rows in the tile. */
static int64_t upload_tile(Device *device, void *to, const Vectors *v, int64_t first) {
    const int64_t rows = v->rows - first < TILE ? v->rows - first : TILE;
    device->ops->upload(device, QUEUE_COMPUTE, to, vector_at(v, first),
                        (size_t)(rows * v->width) * sizeof(float));
    return rows;
}

static bool find_nearest(const Tiles *t, const Vectors *queries, const Vectors *candidates,
                         Error *error) {
    Device *device = t->device;
    for (int64_t top = 0; top < queries->rows; top += TILE) {
        const int64_t rows = upload_tile(device, t->queries, queries, top);
        for (int64_t left = 0; left < candidates->rows; left += TILE) {
            const int64_t columns = upload_tile(device, t->candidates, candidates, left);
            device->ops->linear_forward(device, &(LinearForward){.rows = rows,
                                                                 .in_width = queries->width,
                                                                 .out_width = columns,
                                                                 .layout = WEIGHT_OUT_IN,
                                                                 .in = t->queries,
                                                                 .weight = t->candidates,
                                                                 .out = t->cosines});
            device->ops->download(device, QUEUE_COMPUTE, t->host, t->cosines,
                                  (size_t)(rows * columns) * sizeof(float));
            if (!device_finish(device, error) || !stop_check(error)) return false;
            const float *cosine = t->host, *query_bars = t->forward.kth_cosine,
                        *candidate_bars = t->backward.kth_cosine;
            for (int64_t i = top; i < top + rows; i++)
                for (int64_t j = left; j < left + columns; j++, cosine++) {
                    if (*cosine > query_bars[i]) admit(&t->forward, i, *cosine, j);
                    if (*cosine > candidate_bars[j]) admit(&t->backward, j, *cosine, i);
                }
        }
    }
    return true;
}

static int64_t pick(const Tiles *t, Margin margin, int64_t query) {
    const Neighbour *list = t->forward.lists + query * t->forward.k;
    int64_t chosen = list->row;
    double best = -INFINITY;
    for (int64_t i = 0; margin != MARGIN_ABSOLUTE && i < t->forward.k && list[i].row >= 0; i++) {
        const double neighbours =
            (mean_cosine(&t->forward, query) + mean_cosine(&t->backward, list[i].row)) / 2;
        const double score =
            margin == MARGIN_RATIO ? list[i].cosine / neighbours : list[i].cosine - neighbours;
        if (!(score > best)) continue;
        best = score;
        chosen = list[i].row;
    }
    return chosen;
}

bool search_best(const Search *s, const Vectors *queries, const Vectors *candidates, int64_t *picks,
                 Error *error) {
    const char *why = NULL;
    Tiles t = {.device = device_open(&(DeviceRequest){.name = "cpu", .threads = s->threads}, &why)};
    if (!t.device) return FAIL(error, FAILURE, "%s", why);
    t.arena.device = t.device;
    plan(&t, queries->width);
    t.host = arena_host(&t.arena, sizeof(float[TILE][TILE]), NULL, error);
    bool ok = t.host && arena_allocate(&t.arena, error) &&
              nearest_create(&t.forward, &t.arena, queries->rows, s->k, candidates->rows, error) &&
              nearest_create(&t.backward, &t.arena, candidates->rows, s->k, queries->rows, error);
    if (ok) plan(&t, queries->width);
    ok = ok && find_nearest(&t, queries, candidates, error);
    for (int64_t i = 0; ok && i < queries->rows; i++) picks[i] = pick(&t, s->margin, i);

    arena_release(&t.arena);
    device_close(t.device);
    return ok;
}
