#include "common/nn/pooler.h"

#include "common/base/number.h"

static int64_t input_width(const Pooler *pooler, int index) {
    return module_input_width(&pooler->config, pooler->in_width, index);
}

static void create_module(Pooler *pooler, int index, Layout *layout) {
    const ModuleConfig *c = &pooler->config.modules[index];
    const int64_t in = input_width(pooler, index);
    const Label folder = label_format("%s/", c->folder);
    LayerOptions o = {.layout = layout,
                      .part = c->part,
                      .prefix = folder.text,
                      .weights = WEIGHT_OUT_IN,
                      .bias = c->kind == MODULE_DENSE && !c->bias ? BIAS_ABSENT : BIAS_TRAINED};
    if (c->kind == MODULE_LAYER_NORM) {
        pooler->modules[index].norm = norm_create(&o, "norm", in, 1e-5);
        return;
    }
    pooler->modules[index].dense = linear_create(&o, "linear", in, c->width);
    o.bias = BIAS_ABSENT;
    if (c->adds_input && c->width != in)
        pooler->modules[index].projection = linear_create(&o, "residual", in, c->width);
}

Pooler pooler_create(const PoolingConfig *config, int64_t encoder_width, Layout *layout) {
    Pooler pooler = {.config = *config, .in_width = encoder_width};
    pooler.width = input_width(&pooler, config->module_count);
    for (int i = 0; i < config->module_count; i++)
        if (config->modules[i].kind != MODULE_NORMALIZE) create_module(&pooler, i, layout);
    return pooler;
}

void pooler_plan(PoolerActivations *a, const Pooler *pooler, Arena *arena, int64_t sentences,
                 bool training) {
    int64_t widest = input_width(pooler, 0);
    a->values[0] = arena_tensor(arena, sentences, widest);
    for (int i = 0; i < pooler->config.module_count; i++) {
        const ModuleConfig *c = &pooler->config.modules[i];
        if (c->kind == MODULE_LAYER_NORM) a->norms[i] = norm_plan(arena, sentences, c->width);
        a->values[i + 1] = c->kind == MODULE_LAYER_NORM ? a->norms[i].out
                                                        : arena_tensor(arena, sentences, c->width);
        a->linear[i] = c->activates ? arena_tensor(arena, sentences, c->width) : a->values[i + 1];
        if (c->width > widest) widest = c->width;
    }
    for (int i = 0; training && i < 2; i++) a->d[i] = arena_tensor(arena, sentences, widest);
}

bool pools_one_row(const Pooler *pooler) {
    const PoolingConfig *c = &pooler->config;
    return c->mode_count == 1 &&
           (c->modes[0] == POOL_LAST || (c->modes[0] == POOL_FIRST && !c->skips_prompt));
}

static Packing select_rows(const Pooler *pooler, PoolerActivations *a, Batch *batch,
                           int64_t first) {
    const int32_t kept = batch->offsets[first], outputs = kept + (int32_t)a->sentences;
    const bool last = pooler->config.modes[0] == POOL_LAST;
    int32_t *rows = batch_row_map(batch, outputs),
            *offsets = batch_row_map(batch, a->sentences + 1);
    for (int32_t row = 0; row < kept; row++) rows[row] = row;
    for (int32_t s = 0; s < a->sentences; s++)
        rows[kept + s] = batch->offsets[first + s + last] - last;
    for (int32_t s = 0; s <= a->sentences; s++) offsets[s] = kept + s;
    a->offsets = on_device(batch, offsets);
    return batch_packing(batch, batch->sequences, rows, outputs);
}

Packing pooler_packing(const Pooler *pooler, PoolerActivations *a, Batch *batch, int64_t first,
                       const int64_t *prompts, int groups) {
    a->sentences = batch->sequences - first;
    a->skips = NULL;
    if (pools_one_row(pooler)) return select_rows(pooler, a, batch, first);
    a->offsets = on_device(batch, batch->offsets + first);
    if (pooler->config.skips_prompt) {
        int32_t *skips = batch_row_map(batch, a->sentences);
        for (int64_t s = 0; s < a->sentences; s++)
            skips[s] = (int32_t)prompts[s * groups / a->sentences];
        a->skips = on_device(batch, skips);
    }
    return batch_packing(batch, batch->sequences, NULL, 0);
}

PoolRows pooling_of(const Pooler *pooler, const PoolerActivations *a, int index, const void *in,
                    void *out) {
    return (PoolRows){.sequences = a->sentences,
                      .width = pooler->in_width,
                      .mode = pooler->config.modes[index],
                      .offsets = a->offsets,
                      .skips = a->skips,
                      .in = in,
                      .out = out};
}

/* The same into its own columns of the joined vectors. */
static PoolRows joined_pooling(const Parameters *p, const Pooler *pooler,
                               const PoolerActivations *a, int index, void *joined) {
    PoolRows op = pooling_of(pooler, a, index, a->in,
                             element_at(p->device, joined, index * pooler->in_width));
    op.out_gap = input_width(pooler, 0) - pooler->in_width;
    return op;
}

/* out = activation(in x weight + bias) + in, or its projection */
static void dense_forward(const Parameters *p, const Pooler *pooler, const PoolerActivations *a,
                          int i) {
    const ModuleConfig *c = &pooler->config.modules[i];
    const Linear *projection = &pooler->modules[i].projection;
    const int64_t rows = a->sentences;
    const void *in = a->values[i];
    void *out = a->values[i + 1];
    linear_forward(p, &pooler->modules[i].dense,
                   (LinearForward){.rows = rows, .in = in, .out = a->linear[i]});
    if (c->activates)
        p->device->ops->activate_forward(p->device, &(ActivateForward){.count = rows * c->width,
                                                                       .function = c->activation,
                                                                       .in = a->linear[i],
                                                                       .out = out});
    if (projection->weight)
        linear_forward(p, projection,
                       (LinearForward){.rows = rows, .in = in, .out = out, .add = true});
    else if (c->adds_input)
        add_rows(p, in, NULL, rows, c->width, out);
}

static void dense_backward(const Parameters *p, const Pooler *pooler, const PoolerActivations *a,
                           int i, void *d_out, void *d_in) {
    const ModuleConfig *c = &pooler->config.modules[i];
    const Linear *dense = &pooler->modules[i].dense, *projection = &pooler->modules[i].projection;
    LinearBackward op = {.rows = a->sentences, .in = a->values[i], .d_out = d_out, .d_in = d_in};
    if (projection->weight)
        linear_backward(p, projection, op);
    else if (c->adds_input)
        copy_rows(p, d_out, op.rows, c->width, d_in);
    if (c->activates)
        p->device->ops->activate_backward(p->device,
                                          &(ActivateBackward){.count = op.rows * c->width,
                                                              .function = c->activation,
                                                              .in = a->linear[i],
                                                              .d_values = d_out});
    op.add_to_d_in = c->adds_input;
    op.d_bias = gradients_of(p, dense->bias);
    linear_backward(p, dense, op);
}

void *pooler_forward(const Parameters *p, const Pooler *pooler, PoolerActivations *a,
                     const void *in) {
    Device *device = p->device;
    a->in = in;
    for (int i = 0; i < pooler->config.mode_count; i++) {
        const PoolRows op = joined_pooling(p, pooler, a, i, a->values[0]);
        device->ops->pool_forward(device, &op);
    }
    for (int i = 0; i < pooler->config.module_count; i++) {
        const ModuleConfig *c = &pooler->config.modules[i];
        if (c->kind == MODULE_DENSE)
            dense_forward(p, pooler, a, i);
        else if (c->kind == MODULE_LAYER_NORM)
            add_norm_forward(p, &pooler->modules[i].norm, &a->norms[i], NULL,
                             (Branch){.rows = a->sentences, .values = a->values[i]});
        else
            device->ops->unit_forward(device, &(UnitForward){.rows = a->sentences,
                                                             .width = c->width,
                                                             .in = a->values[i],
                                                             .out = a->values[i + 1]});
    }
    return a->values[pooler->config.module_count];
}

void pooler_backward(const Parameters *p, const Pooler *pooler, const PoolerActivations *a,
                     void *d_out, void *d_in) {
    Device *device = p->device;
    void *d = d_out;
    for (int i = pooler->config.module_count - 1; i >= 0; i--) {
        const ModuleConfig *c = &pooler->config.modules[i];
        void *before = c->kind == MODULE_NORMALIZE ? d : a->d[d == a->d[0]];
        if (c->kind == MODULE_DENSE)
            dense_backward(p, pooler, a, i, d, before);
        else if (c->kind == MODULE_LAYER_NORM)
            add_norm_backward(p, &pooler->modules[i].norm, &a->norms[i],
                              (NormBackward){.d_out = d, .d_residual = before});
        else
            device->ops->unit_backward(device, &(UnitBackward){.rows = a->sentences,
                                                               .width = c->width,
                                                               .in = a->values[i],
                                                               .d_values = d});
        d = before;
    }
    for (int i = 0; i < pooler->config.mode_count; i++) {
        const PoolRows op = joined_pooling(p, pooler, a, i, d);
        device->ops->pool_backward(
            device, &(PoolRowsBackward){.forward = op, .d_out = op.out, .d_in = d_in});
    }
}
