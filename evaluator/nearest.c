#include "evaluator/nearest.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/nn/arena.h"

#include <assert.h>
#include <math.h>

/* A block is the rows of one set that are on the device together, with their lists. A tile's side
 * suits a CPU's cache, or fills a GPU. */
enum { BLOCK_TILES = 16, CPU_TILE = 1024, GPU_TILE = 8192, BLOCK_BYTES_PER_TILE_ROW = 32 << 10 };

typedef struct {
    int64_t capacity, first, rows;
    float *vectors;
    Neighbour *lists;
} Block;

typedef struct {
    Nearest *nearest;
    const Vectors *sets;
    ProgressBar *bar;
    Arena arena;
    int64_t tile;
    Block blocks[SIDES];
    float *cosines;
} Pass;

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

bool nearest_create(Nearest *n, const Vectors sets[SIDES], int64_t k, Error *error) {
    *n = (Nearest){0};
    if (sets[0].rows > INT32_MAX || sets[1].rows > INT32_MAX || sets[0].width > MAX_WIDTH)
        return FAIL(error, BAD_INPUT, "a search takes at most %d vectors a side, of width %d",
                    INT32_MAX, MAX_WIDTH);
    for (int side = 0; side < SIDES; side++) {
        NeighbourLists *own = &n->sides[side];
        *own = (NeighbourLists){.rows = sets[side].rows, .k = smaller(k, sets[!side].rows)};
        own->lists = allocate((size_t)(own->rows * own->k), sizeof(Neighbour), error);
        if (!own->lists) return false;
        for (int64_t i = 0; i < own->rows * own->k; i++)
            own->lists[i] = (Neighbour){.cosine = -INFINITY, .row = -1};
    }
    return true;
}

void nearest_free(Nearest *n) {
    for (int side = 0; side < SIDES; side++) free(n->sides[side].lists);
    *n = (Nearest){0};
}

static void plan(Pass *p) {
    for (int side = 0; side < SIDES; side++) {
        const NeighbourLists *own = &p->nearest->sides[side];
        const int64_t width = p->sets[side].width;
        const size_t row_bytes = (size_t)width * sizeof(float) + neighbours_size(own, 1);
        const int64_t fitting = p->tile * BLOCK_BYTES_PER_TILE_ROW / (int64_t)row_bytes;
        const int64_t tiles = smaller(fitting / p->tile, BLOCK_TILES);
        Block *block = &p->blocks[side];
        block->capacity = smaller(tiles > 0 ? tiles * p->tile : fitting, own->rows);
        block->vectors = arena_take(&p->arena, block->capacity, width, sizeof(float));
        block->lists = arena_take(&p->arena, block->capacity, own->k, sizeof(Neighbour));
    }
    p->cosines = arena_take(&p->arena, smaller(p->tile, p->blocks[0].capacity),
                            smaller(p->tile, p->blocks[1].capacity), sizeof(float));
}

static void upload_block(Pass *p, int side, int64_t first) {
    Device *device = p->arena.device;
    const Vectors *set = &p->sets[side];
    const NeighbourLists *own = &p->nearest->sides[side];
    Block *block = &p->blocks[side];
    block->first = first;
    block->rows = smaller(block->capacity, set->rows - first);
    device->ops->upload(device, QUEUE_COMPUTE, block->vectors, vector_at(set, first),
                        (size_t)(block->rows * set->width) * sizeof(float));
    device->ops->upload(device, QUEUE_COMPUTE, block->lists, neighbours_of(own, first),
                        neighbours_size(own, block->rows));
}

static bool download_lists(const Pass *p, int side, Error *error) {
    Device *device = p->arena.device;
    const NeighbourLists *own = &p->nearest->sides[side];
    const Block *block = &p->blocks[side];
    device->ops->download(device, QUEUE_COMPUTE, neighbours_of(own, block->first), block->lists,
                          neighbours_size(own, block->rows));
    return device_finish(device, error);
}

/* `top` and `left` count from the start of each block. */
static void compare_tile(const Pass *p, int64_t top, int64_t left) {
    Device *device = p->arena.device;
    const Block *a = &p->blocks[0], *b = &p->blocks[1];
    const int64_t width = p->sets[0].width;
    const int64_t rows = smaller(p->tile, a->rows - top),
                  columns = smaller(p->tile, b->rows - left);
    const int64_t row_k = p->nearest->sides[0].k, column_k = p->nearest->sides[1].k;
    device->ops->linear_forward(device, &(LinearForward){.rows = rows,
                                                         .in_width = width,
                                                         .out_width = columns,
                                                         .layout = WEIGHT_OUT_IN,
                                                         .in = a->vectors + top * width,
                                                         .weight = b->vectors + left * width,
                                                         .out = p->cosines});
    device->ops->keep_nearest(device, &(KeepNearest){.rows = rows,
                                                     .columns = columns,
                                                     .first_row = a->first + top,
                                                     .first_column = b->first + left,
                                                     .row_k = row_k,
                                                     .column_k = column_k,
                                                     .cosines = p->cosines,
                                                     .of_rows = a->lists + top * row_k,
                                                     .of_columns = b->lists + left * column_k});
}

static bool compare_blocks(const Pass *p, Error *error) {
    const Block *a = &p->blocks[0], *b = &p->blocks[1];
    for (int64_t left = 0; left < b->rows; left += p->tile) {
        const double of_pass = (double)(b->first + left) / (double)p->sets[1].rows;
        const double rows_done = (double)a->first + of_pass * (double)a->rows;
        if (p->bar) progress_bar_show(p->bar, rows_done / (double)p->sets[0].rows, "searching");
        for (int64_t top = 0; top < a->rows; top += p->tile) compare_tile(p, top, left);
        if (!device_finish(p->arena.device, error) || !stop_check(error)) return false;
        heartbeat();
    }
    return true;
}

bool nearest_pass(Nearest *n, Device *device, const Vectors sets[SIDES], ProgressBar *bar,
                  Error *error) {
    assert(device->precision == PRECISION_FP32);
    Pass p = {.nearest = n,
              .sets = sets,
              .bar = bar,
              .arena = {.device = device},
              .tile = device->is_gpu ? GPU_TILE : CPU_TILE};
    plan(&p);
    bool ok = arena_allocate(&p.arena, error);
    if (ok) {
        plan(&p);
        upload_block(&p, 0, n->done);
    }
    for (int64_t first = 0; ok && first < sets[1].rows; first += p.blocks[1].rows) {
        upload_block(&p, 1, first);
        ok = compare_blocks(&p, error) && download_lists(&p, 1, error);
    }
    ok = ok && download_lists(&p, 0, error);
    if (ok) n->done += p.blocks[0].rows;
    arena_release(&p.arena);
    return ok;
}
