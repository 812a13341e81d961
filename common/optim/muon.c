/* Muon (Jordan et al., 2024) for the blocks' matrices, as torch.optim.Muon has it, and AdamW for
 * the rest. A matrix keeps its momentum where AdamW would keep its first moment. */
#include "kernels/muon.h"
#include "common/optim/optimizer.h"

#include <math.h>

/* These lie in rising order, since they all decay. */
static bool is_block_matrix(const Tensor *t) {
    return t->fan_out > 0 && t->trainable && t->decays;
}

/* The multiplications of a Newton-Schulz round: X X', G G, and that times X. */
static double cost(const Tensor *t) {
    const double side = (double)muon_side(t->rows, t->columns);
    return is_block_matrix(t) ? side * (2 * (double)t->count + side * side) : 0;
}

static OptimizerState plan(const Layout *layout, const Sharding *sharding, Arena *arena) {
    int64_t largest = 0;
    for (const Tensor *t = layout->first; t; t = t->next)
        if (is_block_matrix(t) && muon_scratch(t->rows, t->columns) > largest)
            largest = muon_scratch(t->rows, t->columns);
    OptimizerState state = adamw_optimizer.plan(layout, sharding, arena);
    state.scratch = arena_tensor(arena, 1, largest);
    return state;
}

static void update_matrix(const Update *u, const Tensor *t) {
    const Parameters *p = u->parameters;
    /* torch.optim.Muon's "original" adjustment: the square root of fan-out over fan-in. */
    const double aspect_ratio = (double)(t->fan_out * t->fan_out) / (double)t->count;
    const Muon op = {
        .rows = t->rows,
        .columns = t->columns,
        .momentum = (float)u->config->train.muon_momentum,
        .lr_factor = sqrt(fmax(1, aspect_ratio)),
        .weight_decay = u->config->train.weight_decay,
        .state = u->step,
        .gradients = gradients_of(p, t),
        .weights = master_at(u, t->offset),
        .momenta = moment_at(u, 0, t->offset),
        .compute_weights = compute_weights_at(p, t->offset),
        .scratch = u->state->scratch,
    };
    p->device->ops->muon(p->device, &op);
}

static void update(const Update *u) {
    const int64_t end = u->share.first + u->share.count;
    int64_t done = u->share.first;
    for (const Tensor *t = u->layout->first; t; t = t->next) {
        if (!is_block_matrix(t) || t->offset < done || t->offset >= end) continue;
        adamw_update_range(u, done, t->offset);
        if (trains_now(u->parameters, t)) update_matrix(u, t);
        done = t->offset + t->count;
    }
    adamw_update_range(u, done, end);
}

const Optimizer muon_optimizer = {.name = "muon", .plan = plan, .cost = cost, .update = update};
