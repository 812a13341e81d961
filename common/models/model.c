#include "common/models/model.h"

bool model_config_check(const ModelConfig *c, Error *error) {
    const TransformerConfig *head = &c->head.transformer;
    return transformer_check(&c->transformer, "model.heads", error) &&
           (head->layers == 0 || transformer_check(head, "model.head_heads", error));
}

bool model_describe(Model *m, const ModelConfig *config, Error *error) {
    *m = (Model){.config = *config};
    if (!model_config_check(config, error) ||
        !transformer_create(&m->transformer, &config->transformer, PART_MODEL, &m->layout,
                            &m->arena, error))
        return false;
    m->pooler = pooler_create(&config->pooling, config->transformer.width, &m->layout);
    return config->objective->create(m, error) && layout_finish(&m->layout, error);
}

/* The most tokens that any sequence has. */
static int64_t longest_sequence(const Workload *w, const ModelConfig *config) {
    const int64_t context = config->transformer.context;
    const int64_t lengths[] = {w->seq_len, w->prompt + w->continuation, w->longest_choice,
                               w->embed ? config->pooling.longest : 0};
    int64_t longest = 0;
    for (size_t i = 0; i < LENGTH(lengths); i++)
        if (lengths[i] > longest) longest = lengths[i];
    return longest < context ? longest : context;
}

static bool plan(Model *m, const Workload *w, Error *error);

static void destroy_teacher(void *object, Device *device) {
    (void)device;
    Model *teacher = object;
    teacher->arena.base = NULL;
    model_destroy(teacher);
}

static bool plan_teacher(Model *m, int64_t seq_len, Error *error) {
    const Workload embedding = {.embed = true};
    ModelConfig config = *m->config.teacher;
    config.head = (HeadConfig){0};
    if (config.pooling.longest > seq_len) config.pooling.longest = seq_len;
    Model *teacher = m->teacher = arena_host(&m->arena, sizeof *teacher, destroy_teacher, error);
    if (!teacher || !model_measure(teacher, m->arena.device, &config, &embedding, error))
        return false;
    Arena *own = &teacher->arena;
    own->size = own->used;
    own->used = 0;
    own->base = arena_take(&m->arena, 1, 1, own->size);
    return !own->base || plan(teacher, &embedding, error);
}

static bool plan_loss(Model *m, const Workload *w, Error *error) {
    return (!m->config.teacher || plan_teacher(m, w->seq_len, error)) &&
           m->config.objective->plan(m, w, error);
}

static bool plan_training(Model *m, const Workload *w, Error *error) {
    Parameters *p = &m->parameters;
    Arena *arena = &m->arena;
    Sharding *sharding = &m->sharding;
    *sharding = (Sharding){.rank = w->rank,
                           .ranks = w->ranks > 1 ? w->ranks : 1,
                           .sharded = w->ranks > 1 && w->shard_optimizer};
    if (!sharding_plan(sharding, &m->layout, m->optimizer->cost, arena, error)) return false;
    p->gradients = arena_take(arena, 1, m->layout.trainable_end, sizeof(float));
    m->bytes.gradients = arena->used - m->bytes.weights;
    if (p->float_first > 0)
        p->masters = arena_take(arena, 1, sharding->held_matrices, sizeof(float));
    if (!m->optimizer->plan(&m->optimizer_state, &m->layout, sharding, arena, error)) return false;
    m->bytes.optimizer = arena->used - m->bytes.weights - m->bytes.gradients;
    m->histograms = arena_take(arena, m->layout.count, 2, sizeof(Distribution));
    m->checksum = arena_take(arena, 1, 1, sizeof *m->checksum);
    return true;
}

static bool plan(Model *m, const Workload *w, Error *error) {
    Parameters *p = &m->parameters;
    Arena *arena = &m->arena;
    Transformer *t = &m->transformer;
    const Layout *layout = &m->layout;
    const bool rounds = p->device->element_size < sizeof(float);
    /* Only an update needs a matrix in float32, and ranks keep those among their `masters`. */
    p->float_first = rounds && (!w->optimizer || w->ranks > 1) ? layout->decay_end : 0;
    p->float_end = rounds ? layout->vectors_end : layout->length;
    p->weights = arena_take(arena, 1, p->float_end - p->float_first, sizeof(float));
    if (rounds) p->compute_weights = arena_tensor(arena, 1, layout->length);
    m->bytes = (ParameterBytes){.weights = arena->used};
    m->optimizer = w->optimizer;
    m->eval_batch = w->batch.samples;
    if (m->optimizer && !plan_training(m, w, error)) return false;
    m->state = arena_take(arena, 1, 1, sizeof *m->state);
    return transformer_plan(t, arena, longest_sequence(w, &m->config), error) &&
           (!(w->optimizer || w->score) || plan_loss(m, w, error)) &&
           (w->prompt == 0 ||
            inference_plan_logits(&m->generation, t, arena, w->prompt, w->continuation, error)) &&
           (!w->embed || inference_plan_embeddings(&m->embedding, t, &m->pooler, arena,
                                                   m->config.pooling.longest, error)) &&
           (w->longest_choice == 0 ||
            inference_plan_losses(&m->choices, t, arena, w->longest_choice, error));
}

bool model_measure(Model *m, Device *device, const ModelConfig *config, const Workload *workload,
                   Error *error) {
    if (!model_describe(m, config, error)) return false;
    m->parameters.device = m->arena.device = device;
    return plan(m, workload, error);
}

bool model_create(Model *m, Device *device, const ModelConfig *config, const Workload *workload,
                  Error *error) {
    return model_measure(m, device, config, workload, error) && arena_allocate(&m->arena, error) &&
           plan(m, workload, error);
}

void model_destroy(Model *m) {
    arena_release(&m->arena);
    layout_destroy(&m->layout);
    *m = (Model){0};
}
