#include "common/models/instance.h"

#include <string.h>

static bool plan_gpt(Instance *m, const Purpose *purpose, Error *error) {
    const Gpt *gpt = &m->gpt;
    Arena *arena = &m->arena;
    if (purpose->train_sequences > 0 &&
        !gpt_pass_plan(&m->train, gpt, arena, purpose->recompute ? GPT_RECOMPUTE : GPT_TRAIN,
                       purpose->train_sequences, purpose->seq_len, error))
        return false;
    /* Enough rows for fast products, and no more. */
    const int64_t rows = gpt->parameters.device->discrete ? 8192 : 768;
    if (purpose->score && !gpt_pass_plan(&m->score, gpt, arena, GPT_SCORE,
                                         purpose->seq_len < rows ? rows / purpose->seq_len : 1,
                                         purpose->seq_len, error))
        return false;
    return !purpose->generate ||
           gpt_pass_plan(&m->generate, gpt, arena, GPT_GENERATE, 1, gpt->shape.context, error);
}

static bool plan_mexma(Instance *m, const Purpose *purpose, Error *error) {
    const StackMode mode = purpose->train_sequences == 0 ? STACK_INFER
                           : purpose->recompute          ? STACK_RECOMPUTE
                                                         : STACK_TRAIN;
    if ((purpose->train_sequences > 0 || purpose->score) &&
        !mexma_pass_plan(&m->pairs, &m->mexma, &m->arena, mode, &purpose->pairs, error))
        return false;
    return !purpose->embed || embedder_plan(&m->embedder, &m->mexma, &m->arena, error);
}

static bool plan(Instance *m, const Purpose *purpose, Error *error) {
    Parameters *p = m->parameters;
    Arena *arena = &m->arena;
    const int64_t length = m->layout->length;
    p->weights = arena_take(arena, 1, length, sizeof(float));
    if (p->device->element_size < sizeof(float))
        p->narrow = arena_take(arena, 1, length, p->device->element_size);
    if (purpose->train_sequences > 0) {
        p->gradients = arena_take(arena, 1, length, sizeof(float));
        m->first_moments = arena_take(arena, 1, length, sizeof(float));
        m->second_moments = arena_take(arena, 1, length, sizeof(float));
        m->distributions = arena_take(arena, m->layout->count, 2, sizeof(Distribution));
    }
    m->state = arena_take(arena, 1, 1, sizeof *m->state);
    return (m->family == FAMILY_GPT ? plan_gpt : plan_mexma)(m, purpose, error);
}

bool instance_describe(Instance *m, const Shape *shape, Error *error) {
    memset(m, 0, sizeof *m);
    m->family = shape->family;
    const bool gpt = shape->family == FAMILY_GPT;
    m->layout = gpt ? &m->gpt.layout : &m->mexma.layout;
    m->parameters = gpt ? &m->gpt.parameters : &m->mexma.parameters;
    return gpt ? gpt_create(&m->gpt, &shape->gpt, error)
               : mexma_create(&m->mexma, &shape->mexma, error);
}

bool instance_measure(Instance *m, Device *device, const Shape *shape, const Purpose *purpose,
                      Error *error) {
    if (!instance_describe(m, shape, error)) return false;
    m->parameters->device = device;
    return plan(m, purpose, error);
}

bool instance_create(Instance *m, Device *device, const Shape *shape, const Purpose *purpose,
                     Error *error) {
    return instance_measure(m, device, shape, purpose, error) &&
           arena_allocate(&m->arena, device, error) && plan(m, purpose, error);
}

void instance_destroy(Instance *m) {
    arena_release(&m->arena);
    if (m->family == FAMILY_GPT) {
        gpt_pass_destroy(&m->train);
        gpt_pass_destroy(&m->score);
        gpt_pass_destroy(&m->generate);
        gpt_destroy(&m->gpt);
    } else {
        mexma_pass_destroy(&m->pairs);
        embedder_destroy(&m->embedder);
        mexma_destroy(&m->mexma);
    }
}
