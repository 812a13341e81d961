/* AdamW (Loshchilov and Hutter, 2019), as torch.optim.AdamW has it. */
#include "common/optim/optimizer.h"

static bool plan(OptimizerState *state, const Layout *layout, const Sharding *sharding,
                 Arena *arena, Error *error) {
    (void)layout, (void)error;
    *state = (OptimizerState){0};
    for (int i = 0; i < MOMENTS; i++)
        state->moments[i] = arena_take(arena, 1, sharding->held_length, sizeof(float));
    return true;
}

static void run(const Update *u, int64_t first, int64_t end, double weight_decay, int64_t missed) {
    const Parameters *p = u->parameters;
    if (end <= first) return;
    const AdamW op = {
        .count = end - first,
        .beta1 = u->config->train.betas[0],
        .beta2 = u->config->train.betas[1],
        .epsilon = u->config->train.eps,
        .weight_decay = weight_decay,
        .missed = missed,
        .state = u->step,
        .gradients = p->gradients + first,
        .weights = master_at(u, first),
        .first_moments = moment_at(u, 0, first),
        .second_moments = moment_at(u, 1, first),
        .compute_weights = compute_weights_at(p, first),
    };
    p->device->ops->adamw(p->device, &op);
}

/* What lies before `head` sits out train.freeze_steps, and then counts its updates from 1. */
static void run_group(const Update *u, int64_t first, int64_t head, int64_t end,
                      double weight_decay) {
    const int64_t frozen = u->config->train.freeze_steps;
    const int64_t split = frozen <= 0 || head < first ? first : head < end ? head : end;
    if (!u->parameters->head_only) run(u, first, split, weight_decay, frozen);
    run(u, split, end, weight_decay, 0);
}

static void update_share(const Update *u) {
    const int64_t first = u->share.first, end = first + u->share.count;
    const Layout *layout = u->layout;
    const int64_t decay_end = layout->decay_end;
    run_group(u, first, layout->head_matrices, end < decay_end ? end : decay_end,
              u->config->train.weight_decay);
    run_group(u, first > decay_end ? first : decay_end, layout->head_vectors, end, 0);
}

static void update(Update u, Shares held) {
    for (int64_t i = 0; i < held.count; i++) {
        u.share = held.items[i];
        update_share(&u);
    }
}

const Optimizer adamw_optimizer = {.name = "adamw", .plan = plan, .update = update};
