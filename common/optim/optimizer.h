/* The table of optimizers. Each owns its state, and updates the elements that this rank holds.
 *
 * To add one, write a file here that defines an Optimizer, and list it in optimizer.c. Its name
 * becomes a choice of train.optimizer. It may use libc and common/nn/ only. */
#pragma once

#include "common/base/number.h"
#include "common/config/config.h"
#include "common/nn/arena.h"
#include "common/optim/sharding.h"

enum { MOMENTS = 2 };

/* On the device. The model's arena owns it. */
typedef struct {
    float *moments[MOMENTS]; /* of the shares that this rank holds; a checkpoint stores these */
    void *scratch;
    const struct MuonPlan *muon; /* on the host */
} OptimizerState;

/* What an update works on. */
typedef struct {
    const Config *config;
    const Layout *layout;
    const Parameters *parameters;
    const OptimizerState *state;
    const StepState *step; /* on the device: the learning rates, clipping, and whether to skip */
    Share share;           /* the elements at hand, among those that this rank holds */
} Update;

typedef struct {
    const char *name;
    /* Takes memory. It runs twice, as arena.h says. */
    bool (*plan)(OptimizerState *state, const Layout *layout, const Sharding *sharding,
                 Arena *arena, Error *error);
    TensorCost *cost; /* NULL where it treats each element alone */
    /* Queues the same operations at every step with the same `head_only`, so that a graph can hold
     * them. */
    void (*update)(Update update, Shares held);
} Optimizer;

/* Ended by NULL. The first is the default. */
extern const Optimizer *const optimizers[];
extern const Optimizer adamw_optimizer, muon_optimizer;

/* NULL for an unknown name. */
const Optimizer *optimizer_named(const char *name);

/* The choices of train.optimizer, between spaces. */
Label optimizer_choices(void);

/* The rates of a step in which the schedule gives `lr`. */
LearningRates optimizer_rates(const Config *config, double lr);

/* Updates every share that this rank holds. It sets the update's `share` itself. */
void optimizer_update(const Optimizer *optimizer, const Sharding *sharding, Update update);

/* The moment of one of the share's elements, and its float32 weight. */
static inline float *moment_at(const Update *u, int moment, int64_t offset) {
    return u->state->moments[moment] + u->share.at + (offset - u->share.first);
}

static inline float *master_at(const Update *u, int64_t offset) {
    const Parameters *p = u->parameters;
    return among_masters(p, offset) ? p->masters + u->share.at + (offset - u->share.first)
                                    : p->weights + (offset - p->float_first);
}
