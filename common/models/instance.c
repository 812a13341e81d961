#include "common/models/instance.h"

static bool plan(Instance *m, const Purpose *purpose, Error *error) {
    Gpt *gpt = &m->gpt;
    Arena *arena = &m->arena;
    gpt->parameters.weights = arena_take(arena, 1, gpt->layout.length, sizeof(float));
    const Device *device = gpt->parameters.device;
    if (device->element_size < sizeof(float))
        gpt->parameters.narrow = arena_take(arena, 1, gpt->layout.length, device->element_size);
    if (purpose->train_sequences > 0) {
        gpt->parameters.gradients = arena_take(arena, 1, gpt->layout.length, sizeof(float));
        m->first_moments = arena_take(arena, 1, gpt->layout.length, sizeof(float));
        m->second_moments = arena_take(arena, 1, gpt->layout.length, sizeof(float));
        m->state = arena_take(arena, 1, 1, sizeof *m->state);
        if (!gpt_pass_plan(&m->train, gpt, arena, purpose->recompute ? GPT_RECOMPUTE : GPT_TRAIN,
                           purpose->train_sequences, purpose->seq_len, error))
            return false;
    }
    /* Enough rows for fast products, and no more. */
    const int64_t rows = device->discrete ? 8192 : 768;
    if (purpose->score && !gpt_pass_plan(&m->score, gpt, arena, GPT_SCORE,
                                         purpose->seq_len < rows ? rows / purpose->seq_len : 1,
                                         purpose->seq_len, error))
        return false;
    return !purpose->generate ||
           gpt_pass_plan(&m->generate, gpt, arena, GPT_GENERATE, 1, gpt->shape.context, error);
}

bool instance_measure(Instance *instance, Device *device, const GptShape *shape,
                      const Purpose *purpose, Error *error) {
    *instance = (Instance){0};
    if (!gpt_create(&instance->gpt, shape, error)) return false;
    instance->gpt.parameters.device = device;
    return plan(instance, purpose, error);
}

bool instance_create(Instance *instance, Device *device, const GptShape *shape,
                     const Purpose *purpose, Error *error) {
    return instance_measure(instance, device, shape, purpose, error) &&
           arena_allocate(&instance->arena, device, error) && plan(instance, purpose, error);
}

void instance_destroy(Instance *instance) {
    arena_release(&instance->arena);
    gpt_pass_destroy(&instance->train);
    gpt_pass_destroy(&instance->score);
    gpt_pass_destroy(&instance->generate);
    gpt_destroy(&instance->gpt);
}
