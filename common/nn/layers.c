#include "common/nn/layers.h"

#include <math.h>

static Tensor initial_tensor(const LayerOptions *o, int64_t in, int64_t out) {
    Tensor t = {.part = o->part, .trainable = true, .std = o->std};
    t.uniform = o->init == INIT_TORCH || o->init == INIT_XAVIER_UNIFORM;
    if (o->init == INIT_TORCH)
        t.std = 1 / sqrtf(3 * (float)in);
    else if (o->init != INIT_NORMAL)
        t.std = sqrtf(2 / (float)(in + out));
    return t;
}

Tensor linear_bias(const LayerOptions *o, int64_t in, int64_t out) {
    Tensor t = initial_tensor(o, in, out);
    t.columns = out;
    t.trainable = o->bias == BIAS_TRAINED;
    if (o->init != INIT_TORCH || !t.trainable) t.std = 0;
    return t;
}

static Tensor linear_weight(const LayerOptions *o, int64_t in, int64_t out) {
    Tensor t = initial_tensor(o, in, out);
    t.rows = o->weights == WEIGHT_IN_OUT ? in : out;
    t.columns = o->weights == WEIGHT_IN_OUT ? out : in;
    t.decays = true;
    t.fan_out = o->in_block ? out : 0;
    return t;
}

/* Adds the parts' weights, or else their biases. Returns the first. */
static const Tensor *add_fused(const LayerOptions *o, int64_t in, const Projection *parts,
                               int count, bool weights) {
    const Tensor *first = NULL;
    for (int i = 0; i < count; i++) {
        Tensor t = (weights ? linear_weight : linear_bias)(o, in, parts[i].out_width);
        t.fused = i > 0;
        const Tensor *added = layout_add(o->layout, t, "%s%s.%s", o->prefix, parts[i].name,
                                         weights ? "weight" : "bias");
        if (i == 0) first = added;
    }
    return first;
}

Linear linear_create_fused(const LayerOptions *o, int64_t in, const Projection *parts, int count) {
    Linear linear = {
        .weight = add_fused(o, in, parts, count, true), .in_width = in, .layout = o->weights};
    const Tensor *bias = o->bias == BIAS_ABSENT ? NULL : add_fused(o, in, parts, count, false);
    if (o->bias == BIAS_TRAINED) linear.bias = bias;
    for (int i = 0; i < count; i++) linear.out_width += parts[i].out_width;
    return linear;
}

Linear linear_create(const LayerOptions *o, const char *name, int64_t in, int64_t out) {
    return linear_create_fused(o, in, &(Projection){.name = name, .out_width = out}, 1);
}

void linear_forward(const Parameters *p, const Linear *layer, LinearForward op) {
    op.in_width = layer->in_width;
    op.out_width = layer->out_width;
    op.layout = layer->layout;
    op.weight = operand_of(p, layer->weight);
    op.bias = operand_of(p, layer->bias);
    p->device->ops->linear_forward(p->device, &op);
}

void linear_backward(const Parameters *p, const Linear *layer, LinearBackward op) {
    op.in_width = layer->in_width;
    op.out_width = layer->out_width;
    op.layout = layer->layout;
    op.weight = operand_of(p, layer->weight);
    op.d_weight = gradients_of(p, layer->weight);
    op.accumulate |= p->accumulate;
    p->device->ops->linear_backward(p->device, &op);
}

Norm norm_create(const LayerOptions *o, const char *name, int64_t width, double epsilon) {
    const Tensor gain = {.columns = width, .part = o->part, .trainable = true, .mean = 1};
    const Tensor bias = {.columns = width, .part = o->part, .trainable = o->bias == BIAS_TRAINED};
    Norm norm = {.kind = o->norm, .epsilon = (float)epsilon};
    norm.gain = layout_add(o->layout, gain, "%s%s.weight", o->prefix, name);
    if (o->norm == LAYER_NORM)
        norm.bias = layout_add(o->layout, bias, "%s%s.bias", o->prefix, name);
    return norm;
}

NormActivations norm_plan(Arena *arena, int64_t rows, int64_t width) {
    NormActivations a = {.sum = arena_tensor(arena, rows, width)};
    a.out = arena_tensor(arena, rows, width);
    a.statistics = arena_take(arena, rows, 2, sizeof(float));
    return a;
}

void add_norm_forward(const Parameters *p, const Norm *layer, NormActivations *a,
                      const void *residual, Branch branch) {
    const NormForward op = {
        .rows = branch.rows,
        .width = layer->gain->count,
        .kind = layer->kind,
        .epsilon = layer->epsilon,
        .dropout = branch.dropout,
        .residual = residual,
        .branch = branch.values,
        .gain = weights_of(p, layer->gain),
        .bias = weights_of(p, layer->bias),
        .sum = a->sum,
        .out = a->out,
        .statistics = a->statistics,
    };
    p->device->ops->norm_forward(p->device, &op);
    a->branch = branch;
}

const void *add_norm_backward(const Parameters *p, const Norm *layer, const NormActivations *a,
                              NormBackward op) {
    op.rows = a->branch.rows;
    op.width = layer->gain->count;
    op.kind = layer->kind;
    op.dropout = a->branch.dropout;
    op.sum = a->sum;
    op.statistics = a->statistics;
    op.gain = weights_of(p, layer->gain);
    op.d_gain = gradients_of(p, layer->gain);
    op.d_bias = gradients_of(p, layer->bias);
    op.d_branch_bias = gradients_of(p, a->branch.bias);
    op.accumulate = p->accumulate;
    if (op.dropout.probability == 0) op.d_branch = NULL;
    p->device->ops->norm_backward(p->device, &op);
    return op.d_branch ? op.d_branch : op.d_residual;
}

const void *gather_rows(const Parameters *p, const void *in, const int32_t *map, int64_t rows,
                        int64_t width, void *out) {
    const GatherAdd op = {.rows = rows, .width = width, .from = map, .in = in, .out = out};
    if (map) p->device->ops->gather_add(p->device, &op);
    return map ? out : in;
}

void add_rows(const Parameters *p, const void *in, const int32_t *map, int64_t rows, int64_t width,
              void *out) {
    const GatherAdd op = {
        .rows = rows, .width = width, .from = map, .in = in, .base = out, .out = out};
    p->device->ops->gather_add(p->device, &op);
}

void copy_rows(const Parameters *p, const void *in, int64_t rows, int64_t width, void *out) {
    p->device->ops->gather_add(p->device,
                               &(GatherAdd){.rows = rows, .width = width, .in = in, .out = out});
}

void clear_rows(Device *device, void *tensor, int64_t width, int64_t first, int64_t end) {
    if (first < end)
        device->ops->clear(device, element_at(device, tensor, first * width),
                           (size_t)((end - first) * width) * device->element_size);
}
