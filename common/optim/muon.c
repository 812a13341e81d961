/* Muon (Jordan et al., 2024) for the blocks' matrices, as torch.optim.Muon has it, and AdamW for
 * the rest. A matrix keeps its momentum where AdamW would keep its first moment. */
#include "kernels/muon.h"
#include "common/optim/optimizer.h"

#include <math.h>
#include <stdlib.h>

/* Of a batch, in elements, unless one matrix alone needs more. */
enum { MOST_SCRATCH = 1 << 25 };

typedef struct {
    const Tensor *tensor;
    int owner;
    const Share *share; /* that it lies in; NULL unless this rank holds it */
    int batch;          /* the matrices of the batch that starts here, if one does */
} Matrix;

/* A batch has one owner even where every rank updates every matrix. On a GPU its size may affect
 * the rounding, and sharding must not. */
typedef struct MuonPlan {
    Matrix *matrices; /* of all ranks, batch after batch */
    int64_t count;
    Shares rest; /* what this rank holds besides, for AdamW */
} MuonPlan;

/* These lie in rising order, since they all decay. */
static bool is_block_matrix(const Tensor *t) {
    return t->fan_out > 0 && t->trainable && t->decays;
}

/* The multiplications of a Newton-Schulz round: X X', G G, and that times X. */
static double cost(const Tensor *t) {
    const double side = (double)muon_side(t->rows, t->columns);
    return is_block_matrix(t) ? side * (2 * (double)t->count + side * side) : 0;
}

static void find_owners(const MuonPlan *plan, const Sharding *sharding) {
    Matrix *m = plan->matrices, *end = m + plan->count;
    for (const Bucket *b = sharding->buckets; b < sharding->buckets + sharding->bucket_count; b++)
        for (const Slice *s = b->slices; s < b->slices + b->slice_count; s++)
            for (; m < end && m->tensor->offset < s->first + s->count; m++) m->owner = s->rank;
}

static void leave_to_adamw(MuonPlan *plan, const Share *share, int64_t first, int64_t end) {
    if (first < end)
        plan->rest.items[plan->rest.count++] =
            (Share){.first = first, .count = end - first, .at = share->at + first - share->first};
}

static void divide_shares(MuonPlan *plan, Shares held) {
    Matrix *m = plan->matrices;
    for (const Share *share = held.items; share < held.items + held.count; share++) {
        const int64_t end = share->first + share->count;
        int64_t done = share->first;
        for (; m < plan->matrices + plan->count && m->tensor->offset < end; m++) {
            if (m->tensor->offset < done) continue;
            m->share = share;
            leave_to_adamw(plan, share, done, m->tensor->offset);
            done = m->tensor->offset + m->tensor->count;
        }
        leave_to_adamw(plan, share, done, end);
    }
}

/* 0 for matrices that may share a batch. The head's train while the others are frozen. */
static int64_t difference(const Matrix *a, const Matrix *b) {
    const Tensor *s = a->tensor, *t = b->tensor;
    if (a->owner != b->owner) return a->owner - b->owner;
    if (s->part != t->part) return (int64_t)s->part - (int64_t)t->part;
    return s->rows != t->rows ? s->rows - t->rows : s->columns - t->columns;
}

static int by_batch(const void *first, const void *second) {
    const Matrix *a = first, *b = second;
    const int64_t order =
        difference(a, b) ? difference(a, b) : a->tensor->offset - b->tensor->offset;
    return (order > 0) - (order < 0);
}

static int64_t scratch_for(const Device *device, const Tensor *t, int count) {
    return muon_device_scratch(device, t->rows, t->columns, count);
}

static int largest_batch(const Device *device, const Tensor *t) {
    int count = MUON_MOST_MATRICES;
    while (scratch_for(device, t, count) > MOST_SCRATCH &&
           scratch_for(device, t, count) > scratch_for(device, t, 1))
        count--;
    return count;
}

/* Cuts each run of like matrices into the fewest batches, evenly. Returns the scratch they need. */
static int64_t form_batches(const MuonPlan *plan, const Device *device) {
    qsort(plan->matrices, (size_t)plan->count, sizeof *plan->matrices, by_batch);
    int64_t scratch = 0;
    for (Matrix *m = plan->matrices, *end = m + plan->count; m < end;) {
        const Tensor *t = m->tensor;
        int left = 1;
        while (m + left < end && difference(m, m + left) == 0) left++;
        for (int batches = (left - 1) / largest_batch(device, t) + 1; batches > 0; batches--) {
            m->batch = left / batches;
            if (scratch_for(device, t, m->batch) > scratch)
                scratch = scratch_for(device, t, m->batch);
            left -= m->batch;
            m += m->batch;
        }
    }
    return scratch;
}

static bool plan(OptimizerState *state, const Layout *layout, const Sharding *sharding,
                 Arena *arena, Error *error) {
    const size_t most = (size_t)layout->count, shares = (size_t)sharding->held.count;
    MuonPlan *p = arena_host(arena, sizeof *p, NULL, error);
    if (!p || !adamw_optimizer.plan(state, layout, sharding, arena, error)) return false;
    p->matrices = arena_host(arena, most * sizeof *p->matrices, NULL, error);
    p->rest.items = arena_host(arena, (most + shares) * sizeof *p->rest.items, NULL, error);
    if (!p->matrices || !p->rest.items) return false;

    for (const Tensor *t = layout->first; t; t = t->next)
        if (is_block_matrix(t)) p->matrices[p->count++].tensor = t;
    find_owners(p, sharding);
    divide_shares(p, sharding->held);
    state->scratch = arena_tensor(arena, 1, form_batches(p, arena->device));
    state->muon = p;
    return true;
}

static void update_batch(Update u, const Matrix *first) {
    const Parameters *p = u.parameters;
    Muon op = {
        .rows = first->tensor->rows,
        .columns = first->tensor->columns,
        .count = first->batch,
        .momentum = (float)u.config->train.muon_momentum,
        .weight_decay = u.config->train.weight_decay,
        .state = u.step,
        .scratch = u.state->scratch,
    };
    for (int i = 0; i < op.count; i++) {
        const Tensor *t = first[i].tensor;
        u.share = *first[i].share;
        /* torch.optim.Muon's "original" adjustment: the square root of fan-out over fan-in. */
        const double aspect_ratio = (double)(t->fan_out * t->fan_out) / (double)t->count;
        op.matrices[i] = (MuonMatrix){
            .lr_factor = sqrt(fmax(1, aspect_ratio)),
            .gradients = gradients_of(p, t),
            .weights = master_at(&u, t->offset),
            .momenta = moment_at(&u, 0, t->offset),
            .compute_weights = compute_weights_at(p, t->offset),
        };
    }
    p->device->ops->muon(p->device, &op);
}

static void update(Update u, Shares held) {
    (void)held; /* the plan has divided them */
    const MuonPlan *p = u.state->muon;
    adamw_optimizer.update(u, p->rest);
    for (const Matrix *m = p->matrices; m < p->matrices + p->count; m += m->batch)
        if (m->share && trains_now(u.parameters, m->tensor)) update_batch(u, m);
}

const Optimizer muon_optimizer = {.name = "muon", .plan = plan, .cost = cost, .update = update};
