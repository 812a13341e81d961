#include "common/models/model.h"

#include "kernels/muon.h"

#include <string.h>

static bool plan_gpt(Instance *instance, const Purpose *purpose, Error *error) {
    const Gpt *gpt = &instance->gpt;
    Arena *arena = &instance->arena;
    if (purpose->train_sequences > 0 &&
        !gpt_pass_plan(&instance->train, gpt, arena, purpose->recompute ? GPT_RECOMPUTE : GPT_TRAIN,
                       purpose->train_sequences, purpose->seq_len, error))
        return false;
    /* Enough rows for fast products, and no more. */
    const int64_t rows = gpt->parameters.device->discrete ? 8192 : 768;
    if (purpose->score && !gpt_pass_plan(&instance->score, gpt, arena, GPT_SCORE,
                                         purpose->seq_len < rows ? rows / purpose->seq_len : 1,
                                         purpose->seq_len, error))
        return false;
    return !purpose->generate || gpt_pass_plan(&instance->generate, gpt, arena, GPT_GENERATE, 1,
                                               gpt->shape.context, error);
}

static bool plan_mexma(Instance *instance, const Purpose *purpose, Error *error) {
    const StackMode mode = purpose->train_sequences == 0 ? STACK_INFER
                           : purpose->recompute          ? STACK_RECOMPUTE
                                                         : STACK_TRAIN;
    if ((purpose->train_sequences > 0 || purpose->score) &&
        !mexma_pass_plan(&instance->pairs, &instance->mexma, &instance->arena, mode,
                         &purpose->pairs, error))
        return false;
    return !purpose->embed ||
           embedder_plan(&instance->embedder, &instance->mexma, &instance->arena, error);
}

static int64_t largest_muon_scratch(const Layout *layout) {
    int64_t largest = 0;
    for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
        if (t->outputs > 0 && muon_scratch(t->rows, t->columns) > largest)
            largest = muon_scratch(t->rows, t->columns);
    return largest;
}

static bool plan(Instance *instance, const Purpose *purpose, Error *error) {
    Parameters *p = instance->parameters;
    Arena *arena = &instance->arena;
    const int64_t length = instance->layout->length;
    p->weights = arena_take(arena, 1, length, sizeof(float));
    if (p->device->element_size < sizeof(float))
        p->narrow = arena_take(arena, 1, length, p->device->element_size);
    if (purpose->train_sequences > 0) {
        p->gradients = arena_take(arena, 1, length, sizeof(float));
        instance->first_moments = arena_take(arena, 1, length, sizeof(float));
        instance->second_moments = arena_take(arena, 1, length, sizeof(float));
        if (purpose->muon)
            instance->muon_scratch = arena_take(arena, 1, largest_muon_scratch(instance->layout),
                                                p->device->element_size);
        instance->distributions =
            arena_take(arena, instance->layout->count, 2, sizeof(Distribution));
    }
    instance->state = arena_take(arena, 1, 1, sizeof *instance->state);
    return (instance->family == FAMILY_GPT ? plan_gpt : plan_mexma)(instance, purpose, error);
}

bool instance_describe(Instance *instance, const Shape *shape, Error *error) {
    memset(instance, 0, sizeof *instance);
    instance->family = shape->family;
    const bool gpt = shape->family == FAMILY_GPT;
    instance->layout = gpt ? &instance->gpt.layout : &instance->mexma.layout;
    instance->parameters = gpt ? &instance->gpt.parameters : &instance->mexma.parameters;
    return gpt ? gpt_create(&instance->gpt, &shape->gpt, error)
               : mexma_create(&instance->mexma, &shape->mexma, error);
}

bool instance_measure(Instance *instance, Device *device, const Shape *shape,
                      const Purpose *purpose, Error *error) {
    if (!instance_describe(instance, shape, error)) return false;
    instance->parameters->device = device;
    return plan(instance, purpose, error);
}

bool instance_create(Instance *instance, Device *device, const Shape *shape, const Purpose *purpose,
                     Error *error) {
    return instance_measure(instance, device, shape, purpose, error) &&
           arena_allocate(&instance->arena, device, error) && plan(instance, purpose, error);
}

void instance_destroy(Instance *instance) {
    arena_release(&instance->arena);
    if (instance->family == FAMILY_GPT) {
        gpt_pass_destroy(&instance->train);
        gpt_pass_destroy(&instance->score);
        gpt_pass_destroy(&instance->generate);
        gpt_destroy(&instance->gpt);
    } else {
        mexma_pass_destroy(&instance->pairs);
        embedder_destroy(&instance->embedder);
        mexma_destroy(&instance->mexma);
    }
}
