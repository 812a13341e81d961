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

/* What a run of elements has in common, as one of PyTorch's parameter groups does. */
typedef struct {
    double weight_decay;
    bool embedding;
    int64_t head; /* what lies before this sits out train.freeze_steps, then counts from 1 */
} Group;

static void run(const Update *u, Group group, int64_t first, int64_t end, int64_t missed) {
    const Parameters *p = u->parameters;
    if (end <= first) return;
    const AdamW op = {
        .count = end - first,
        .beta1 = u->config->train.betas[0],
        .beta2 = u->config->train.betas[1],
        .epsilon = u->config->train.eps,
        .weight_decay = group.weight_decay,
        .missed = missed,
        .state = u->step,
        .gradients = p->gradients + first,
        .weights = master_at(u, first),
        .first_moments = moment_at(u, 0, first),
        .second_moments = moment_at(u, 1, first),
        .compute_weights = compute_weights_at(p, first),
        .embedding = group.embedding,
    };
    p->device->ops->adamw(p->device, &op);
}

/* On the share's part of the elements from `first` to before `end`. */
static void run_group(const Update *u, Group group, int64_t first, int64_t end) {
    if (first < u->share.first) first = u->share.first;
    if (end > u->share.first + u->share.count) end = u->share.first + u->share.count;
    const int64_t frozen = u->config->train.freeze_steps, head = group.head;
    const int64_t split = frozen <= 0 || head < first ? first : head < end ? head : end;
    if (!u->parameters->head_only) run(u, group, first, split, frozen);
    run(u, group, split, end, 0);
}

static void update_share(const Update *u) {
    const Layout *layout = u->layout;
    const Group matrices = {.weight_decay = u->config->train.weight_decay,
                            .head = layout->head_matrices};
    Group tables = matrices;
    tables.embedding = true;

    /* The tables are among the first few tensors. With no rate of their own they need no call. */
    const int64_t tables_end = u->config->train.embedding_lr == AUTO ? 0 : layout->embeddings_end;
    int64_t done = 0;
    for (const Tensor *t = layout->first; done < tables_end; t = t->next) {
        if (!t->embedding || !t->trainable) continue;
        run_group(u, matrices, done, t->offset);
        done = tensor_end(t);
        run_group(u, tables, t->offset, done);
    }
    run_group(u, matrices, done, layout->decay_end);
    run_group(u, (Group){.head = layout->head_vectors}, layout->decay_end, layout->trainable_end);
}

static void update(Update u, Shares held) {
    for (int64_t i = 0; i < held.count; i++) {
        u.share = held.items[i];
        update_share(&u);
    }
}

const Optimizer adamw_optimizer = {.name = "adamw", .plan = plan, .update = update};
