/* The table of optimizers. Each owns its state, and updates every trainable tensor.
 *
 * To add one, write a file here that defines an Optimizer, and list it in optimizer.c. Its name
 * becomes a choice of train.optimizer. It may use libc and common/nn/ only. */
#pragma once

#include "common/base/number.h"
#include "common/config/config.h"
#include "common/nn/arena.h"
#include "common/nn/parameters.h"

enum { MOMENTS = 2 };

/* On the device. The model's arena owns it. */
typedef struct {
    float *moments[MOMENTS]; /* laid out as the gradients are; a checkpoint stores these */
    void *scratch;
} OptimizerState;

/* What an update works on. */
typedef struct {
    const Config *config;
    const Layout *layout;
    const Parameters *parameters;
    const OptimizerState *state;
    const StepState *step; /* on the device: the learning rates, clipping, and whether to skip */
} Update;

typedef struct {
    const char *name;
    /* Takes memory. It runs twice, as arena.h says. */
    OptimizerState (*plan)(const Layout *layout, Arena *arena);
    /* Queues the same operations at every step with the same `head_only`, so that a graph can hold
     * them. */
    void (*update)(const Update *update);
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

/* AdamW on the elements from `first` to before `end`, for optimizers that leave some to it. */
void adamw_update_range(const Update *update, int64_t first, int64_t end);
