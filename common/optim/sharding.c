#include "common/optim/sharding.h"

#include <stdlib.h>

/* A bucket has 25 MB of gradient, as in PyTorch, unless there would then be fewer or more buckets
 * than these. */
enum { BUCKET = 25 << 18, FEWEST_BUCKETS = 8, MOST_BUCKETS = 64 };

typedef struct {
    double cost;
    Slice *slice;
} WholeMatrix;

/* The division runs twice: to count, while `slices` is NULL, and then to fill in the arrays. */
typedef struct {
    Sharding *sharding;
    int64_t bucket_size;
    Slice *slices;
    WholeMatrix *matrices;
    int64_t slice_count, matrix_count;
    Bucket open; /* it ends where the division has come to */
} Division;

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t round_up(int64_t value, int64_t unit) {
    return (value + unit - 1) / unit * unit;
}

static Slice *add_slice(Division *d, int64_t count, int rank) {
    Slice *slice = d->slices ? &d->slices[d->slice_count] : NULL;
    if (slice) *slice = (Slice){.first = d->open.end, .count = count, .rank = rank};
    if (d->open.slice_count++ == 0) d->open.slices = slice;
    d->open.end += count;
    d->slice_count++;
    return slice;
}

static void close_bucket(Division *d) {
    Sharding *s = d->sharding;
    if (d->open.slice_count == 0) return;
    if (s->buckets) s->buckets[s->bucket_count] = d->open;
    s->bucket_count++;
    d->open = (Bucket){.first = d->open.end, .end = d->open.end};
}

/* What is left over makes one more slice. Were the last ones shorter instead, NCCL would need a
 * call for each rank. */
static void add_equal_slices(Division *d, int64_t end) {
    const int ranks = d->sharding->ranks;
    const int64_t each = (end - d->open.end) / ranks / LAYOUT_ALIGNMENT * LAYOUT_ALIGNMENT;
    for (int rank = 0; each > 0 && rank < ranks; rank++) add_slice(d, each, rank);
    if (d->open.end < end) add_slice(d, end - d->open.end, ranks - 1);
}

/* In buckets of their own, which are then a plain reduce-scatter each. */
static void add_divisible(Division *d, int64_t end) {
    while (d->open.end < end) {
        close_bucket(d);
        add_equal_slices(d, least(d->open.end + d->bucket_size, end));
        close_bucket(d);
    }
}

static void add_whole(Division *d, int64_t end, double cost) {
    Slice *slice = add_slice(d, end - d->open.end, 0);
    if (slice) d->matrices[d->matrix_count] = (WholeMatrix){.cost = cost, .slice = slice};
    d->matrix_count++;
    if (d->open.end - d->open.first >= d->bucket_size) close_bucket(d);
}

/* These lie in rising order. */
static const Tensor *first_matrix(const Tensor *t) {
    while (t && !(t->trainable && t->decays)) t = t->next;
    return t;
}

static void divide(Division *d, const Layout *layout, TensorCost *cost) {
    d->sharding->bucket_count = d->slice_count = d->matrix_count = 0;
    d->open = (Bucket){0};
    for (const Tensor *t = first_matrix(layout->first), *next; cost && t; t = next) {
        next = first_matrix(t->next);
        if (cost(t) == 0) continue;
        add_divisible(d, t->offset);
        add_whole(d, next ? next->offset : layout->decay_end, cost(t));
    }
    add_divisible(d, layout->decay_end);
    close_bucket(d);
    add_equal_slices(d, layout->trainable_end);
    d->sharding->vectors = d->open;
}

static int costliest_first(const void *a, const void *b) {
    const WholeMatrix *x = a, *y = b;
    if (x->cost != y->cost) return x->cost > y->cost ? -1 : 1;
    return (x->slice > y->slice) - (x->slice < y->slice);
}

/* Each matrix, from the costliest down, goes to the rank with the least work so far. */
static void balance(const Division *d, double *loads) {
    qsort(d->matrices, (size_t)d->matrix_count, sizeof *d->matrices, costliest_first);
    for (const WholeMatrix *m = d->matrices; m < d->matrices + d->matrix_count; m++) {
        int idlest = 0;
        for (int rank = 1; rank < d->sharding->ranks; rank++)
            if (loads[rank] < loads[idlest]) idlest = rank;
        m->slice->rank = idlest;
        loads[idlest] += m->cost;
    }
}

static void add_share(Shares *shares, int64_t first, int64_t count, int64_t at) {
    if (count > 0)
        shares->items[shares->count++] = (Share){.first = first, .count = count, .at = at};
}

/* `lengths` has a zero for each rank. */
static void place_shares(const Division *d, const Layout *layout, int64_t *lengths) {
    Sharding *s = d->sharding;
    const Slice *slice = d->slices, *end = d->slices + d->slice_count;
    s->held_matrices = s->sharded ? 0 : layout->decay_end;
    if (!s->sharded) add_share(&s->held, 0, layout->decay_end, 0);
    for (; slice < end && slice->first < layout->decay_end; slice++) {
        const int64_t at = s->sharded ? lengths[slice->rank] : slice->first;
        lengths[slice->rank] += round_up(slice->count, LAYOUT_ALIGNMENT);
        if (s->sharded && lengths[slice->rank] > s->held_matrices)
            s->held_matrices = lengths[slice->rank];
        if (slice->rank != s->rank) continue;
        add_share(&s->owned, slice->first, slice->count, at);
        if (s->sharded) add_share(&s->held, slice->first, slice->count, at);
    }
    const int64_t vectors = layout->trainable_end - layout->decay_end;
    add_share(&s->held, layout->decay_end, vectors, s->held_matrices);
    for (; slice < end; slice++)
        if (slice->rank == s->rank)
            add_share(&s->owned, slice->first, slice->count,
                      s->held_matrices + slice->first - layout->decay_end);
    s->held_length = s->held_matrices + vectors;
}

static void *host_array(Arena *arena, int64_t count, size_t size, Error *error) {
    return arena_host(arena, (size_t)count * size, NULL, error);
}

bool sharding_plan(Sharding *s, const Layout *layout, TensorCost *cost, Arena *arena,
                   Error *error) {
    *s = (Sharding){.rank = s->rank, .ranks = s->ranks, .sharded = s->sharded};
    const int64_t usual = least(BUCKET, layout->decay_end / FEWEST_BUCKETS),
                  smallest = layout->decay_end / (s->ranks > 1 ? MOST_BUCKETS : 1) + 1;
    if (s->ranks == 1) cost = NULL;
    Division d = {.sharding = s,
                  .bucket_size = round_up(usual > smallest ? usual : smallest,
                                          (int64_t)s->ranks * LAYOUT_ALIGNMENT)};
    divide(&d, layout, cost);
    /* A rank has at most two slices of a bucket that is cut, and two of the vectors. */
    const int64_t most_shares = 2 * s->bucket_count + d.matrix_count + 2;
    double *loads = host_array(arena, s->ranks, sizeof *loads, error);
    int64_t *lengths = host_array(arena, s->ranks, sizeof *lengths, error);
    s->buckets = host_array(arena, s->bucket_count, sizeof *s->buckets, error);
    s->held.items = host_array(arena, most_shares, sizeof(Share), error);
    s->owned.items = host_array(arena, most_shares, sizeof(Share), error);
    d.slices = host_array(arena, d.slice_count, sizeof *d.slices, error);
    d.matrices = host_array(arena, d.matrix_count, sizeof *d.matrices, error);
    if (!loads || !lengths || !s->buckets || !s->held.items || !s->owned.items || !d.slices ||
        !d.matrices)
        return false;
    divide(&d, layout, cost);
    balance(&d, loads);
    place_shares(&d, layout, lengths);
    return true;
}
