/* A small model of any architecture under any objective, with every option on, and a batch of each
 * data format. */
#pragma once

#include "common/base/random.h"
#include "common/models/model.h"
#include "kernels/device.h"
#include "tests/unit/unit.h"

#include <math.h>

enum { VOCAB = 13, LONGEST = 23 };

static const int32_t window_lengths[] = {LONGEST + 1, 6};
static const int32_t window_tokens[] = {3, 1, 4, 1, 5, 9, 2,  6, 5,  3, 5, 8, 9, 7, 9,
                                        3, 2, 3, 8, 4, 6, 12, 0, 11, 5, 9, 2, 6, 5, 3};
static const int32_t pair_lengths[] = {5, 3, 4, 6, 3, 4};
static const int32_t pair_tokens[] = {0, 7, 8,  9,  2, 1, 5, 2, 3, 6, 6, 2, 4,
                                      9, 4, 10, 11, 2, 5, 4, 2, 6, 8, 5, 2};
static const int32_t pair_masked[] = {0, 12, 8,  4,  2, 1, 12, 2, 3, 6, 12, 2, 4,
                                      9, 12, 12, 11, 2, 5, 4,  2, 6, 8, 12, 2};
static const int32_t pair_labels[] = {-1, 7, -1, 9,  -1, -1, 5,  -1, -1, -1, 6, -1, -1,
                                      -1, 4, 10, -1, -1, -1, -1, -1, -1, 8,  5, -1};

static const int32_t triple_lengths[] = {3, 2, 3, 4, 3, 2, 2, 3, 3};

static inline const Samples *small_batch(const Objective *objective) {
    static const Samples windows = {
        .count = 2, .sequences = 1, .lengths = window_lengths, .tokens = window_tokens};
    static const Samples pairs = {.count = 3,
                                  .sequences = SIDES,
                                  .lengths = pair_lengths,
                                  .tokens = pair_tokens,
                                  .masked = pair_masked,
                                  .labels = pair_labels};
    static const Samples triples = {
        .count = 3, .sequences = SIDES + 1, .lengths = triple_lengths, .tokens = pair_tokens};
    return objective->data == FORMAT_TOKENS ? &windows : objective->extra ? &triples : &pairs;
}

static const Config small_settings = {
    .run.seed = 5,
    .run.ranks = 1,
    .data.negative_column = "negative",
    .loss = {.mlm = 1,
             .cls = 2,
             .koleo = 0.3,
             .contrastive = 0.5,
             .scale = 5,
             .margin = 0.2,
             .widths = "4"},
    .train = {.batch = 3, .accumulate = 1, .betas = {0.9, 0.99}, .eps = 1e-8, .weight_decay = 0.5},
};

static inline Device *open_device(const char *name) {
    const char *why = NULL;
    const DeviceRequest request = {
        .name = name, .threads = 2, .precision = PRECISION_FP32, .unchecked = true};
    Device *device = device_open(&request, &why);
    if (!device) fail_msg("%s", why);
    return device;
}

/* Every pooling, and a dense layer that projects its input, a norm, a dense layer that adds it, and
 * unit length. */
static const PoolingConfig every_module = {
    .modes = {POOL_MEAN, POOL_FIRST, POOL_MEAN_SQRT, POOL_WEIGHTED_MEAN, POOL_LAST},
    .mode_count = 5,
    .modules = {{MODULE_DENSE, PART_MODULES, "2_Dense", 7, true, true, true, POINTWISE_TANH},
                {MODULE_LAYER_NORM, PART_MODULES + 3, "3_LayerNorm", 7},
                {MODULE_DENSE, PART_MODULES + 4, "4_Dense", 7, .adds_input = true},
                {MODULE_NORMALIZE, .width = 7}},
    .module_count = 4,
    .longest = LONGEST,
    .skips_prompt = true,
};

static inline ModelConfig small_config(const Architecture *architecture, const Objective *objective,
                                       double dropout) {
    ModelConfig c = architecture_defaults(architecture);
    TransformerConfig *t = &c.transformer;
    c.objective = objective;
    t->layers = 3;
    t->heads = 2;
    t->width = 10;
    t->ffn = 17;
    if (has_rope(t)) {
        t->kv_heads = 1;
        t->head_size = 6;
        t->bias |= architecture_stores(architecture, offsetof(ModelConfig, transformer.bias));
        t->mlp_bias =
            architecture_stores(architecture, offsetof(ModelConfig, transformer.mlp_bias));
        if (architecture_stores(architecture, offsetof(ModelConfig, transformer.without_rope)))
            t->without_rope[0] = 2;
    }
    t->vocab = VOCAB;
    t->context = LONGEST;
    t->embedding_dropout = t->residual_dropout = dropout;
    t->attention_dropout = 2 * dropout;
    if (!objective->is_encoder) return c;
    c.pooling =
        (PoolingConfig){.modes = {architecture->pooling}, .mode_count = 1, .longest = LONGEST};
    t->untied = false;
    if (objective->extra == EXTRA_TEACHER) {
        static ModelConfig teacher;
        teacher = small_config(architectures[2], objectives[2], 0.1);
        c.teacher = &teacher;
    }
    if (!objective->head) return c;
    if (t->causal) c.pooling.modes[0] = POOL_FIRST;
    c.head = objective->head->defaults(t);
    c.head.transformer.layers = 3;
    c.head.transformer.ffn = 19;
    c.head.dense = 2;
    c.head.pooler = true;
    return c;
}

static inline ModelConfig with_modules(ModelConfig c) {
    static ModelConfig teacher;
    c.pooling = every_module;
    c.prompt_tokens[1] = 1;
    c.head.pooler = false;
    if (!c.teacher) return c;
    teacher = with_modules(*c.teacher);
    c.teacher = &teacher;
    return c;
}

/* Adapters on all that it has, but in the middle block on only some of a fused layer. */
static inline ModelConfig with_adapters(ModelConfig c, double dropout) {
    TransformerConfig *t = &c.transformer;
    t->lora = (LoraConfig){.rank = 3,
                           .alpha = 2,
                           .dropout = dropout,
                           .on_head = !c.objective->is_encoder && t->names->lm_head};
    for (BlockModule m = 0; m < BLOCK_MODULES; m++)
        if (module_name(t->names->block, m)) t->lora.targets[0] |= (uint8_t)(1U << m);
    t->lora.targets[1] = t->lora.targets[0] & (1U << MODULE_V | 1U << MODULE_UP);
    t->lora.targets[2] = t->lora.targets[0];
    return c;
}

/* To train with the first optimizer, on up to three samples. */
static inline Workload small_workload(void) {
    return (Workload){.optimizer = optimizers[0],
                      .settings = &small_settings,
                      .batch = {.samples = 3, .usual_tokens = 25, .most_tokens = 25},
                      .seq_len = LONGEST};
}

/* The weights are large, so that no term of a gradient is negligible. */
static inline void fill_small(const Model *m, uint64_t seed) {
    for (const Tensor *t = m->layout.first; t; t = t->next)
        for (int64_t i = t->offset;
             (t->trainable || m->layout.frozen > 0) && i < t->offset + t->count; i++)
            m->parameters.weights[i] =
                t->mean + (float)random_unit(random_at(seed, (uint64_t)i)) - 0.5F;
}

/* On a device in host memory. */
static inline void open_small(Model *m, const char *device, const ModelConfig *c,
                              Workload workload) {
    Error error;
    assert_true(model_create(m, open_device(device), c, &workload, &error));
    fill_small(m, 1);
    if (m->teacher) fill_small(m->teacher, 2);
}

static inline void close_small(Model *m) {
    Device *device = m->parameters.device;
    model_destroy(m);
    device_close(device);
}

/* A step of `config->train.accumulate` micro-batches, as far as the gradient. */
static inline StepState run_step(Model *m, const Samples *batches, const Config *config) {
    Device *device = m->parameters.device;
    Error error;
    Step step = {.config = config, .batches = batches};
    StepState result = {.loss_scale = 1};
    for (int64_t i = 0; i < config->train.accumulate; i++)
        m->config.objective->count_items(&batches[i], &step.counts);
    device->ops->upload(device, QUEUE_COMPUTE, m->state, &result, sizeof result);
    assert_true(device_finish(device, &error));
    assert_true(m->config.objective->train_step(m, &step));
    device->ops->download(device, QUEUE_COMPUTE, &result, m->state, sizeof result);
    assert_true(device_finish(device, &error));
    return result;
}

/* Spoils the gradients first. Without dropout, the same batch twice must have the same mean, unless
 * that doubles its negatives. */
static inline void expect_first_pass_writes_and_second_adds(const ModelConfig *c, Samples batch) {
    Model fresh, used;
    Config once = small_settings;
    once.loss.contrastive = 0;
    Config twice = once;
    twice.train.accumulate = 2;
    Workload workload = small_workload();
    workload.settings = &once;
    open_small(&fresh, "cpu", c, workload);
    open_small(&used, "cpu", c, workload);
    for (const Tensor *t = used.layout.first; t; t = t->next)
        if (t->trainable)
            memset(gradients_of(&used.parameters, t), 0xff, (size_t)t->count * sizeof(float));
    run_step(&fresh, &batch, &once);
    run_step(&used, &batch, &once);
    const float *expected = fresh.parameters.gradients, *found = used.parameters.gradients;
    assert_memory_equal(expected, found, (size_t)fresh.layout.trainable_end * sizeof(float));

    if (c->objective->extra != EXTRA_NEGATIVE) run_step(&used, (Samples[]){batch, batch}, &twice);
    for (int64_t i = 0; i < fresh.layout.trainable_end; i++)
        assert_true(fabsf(found[i] - expected[i]) < 0.5e-6F);
    close_small(&fresh);
    close_small(&used);
}
