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
    t.trainable = !o->zero_bias;
    if (o->init != INIT_TORCH || o->zero_bias) t.std = 0;
    return t;
}

/* Returns the first. */
static const Tensor *add_fused(const LayerOptions *o, Tensor t, const char *const *names,
                               const char *suffix) {
    const Tensor *first = layout_add(o->layout, t, "%s%s.%s", o->prefix, *names, suffix);
    t.fused = true;
    while (*++names) layout_add(o->layout, t, "%s%s.%s", o->prefix, *names, suffix);
    return first;
}

Linear linear_create(const LayerOptions *o, const char *const *names, int64_t in, int64_t out) {
    int64_t parts = 1;
    while (names[parts]) parts++;
    const int64_t each = out / parts;
    Tensor weight = initial_tensor(o, in, each);
    weight.rows = o->weights == WEIGHT_IN_OUT ? in : each;
    weight.columns = o->weights == WEIGHT_IN_OUT ? each : in;
    weight.decays = true;
    weight.fan_out = o->in_block ? each : 0;

    Linear linear = {.in_width = in, .out_width = out, .layout = o->weights};
    linear.weight = add_fused(o, weight, names, "weight");
    linear.bias = add_fused(o, linear_bias(o, in, each), names, "bias");
    if (o->zero_bias) linear.bias = NULL;
    return linear;
}

static const void *operand_of(const Parameters *p, const Tensor *tensor) {
    return p->compute_weights && tensor ? compute_weights_at(p, tensor->offset)
                                        : weights_of(p, tensor);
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
    const Tensor bias = {.columns = width, .part = o->part, .trainable = !o->zero_bias};
    Norm norm = {.epsilon = (float)epsilon};
    norm.gain = layout_add(o->layout, gain, "%s%s.weight", o->prefix, name);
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
    op.dropout = a->branch.dropout;
    op.sum = a->sum;
    op.statistics = a->statistics;
    op.gain = weights_of(p, layer->gain);
    op.d_gain = gradients_of(p, layer->gain);
    op.d_bias = layer->bias->trainable ? gradients_of(p, layer->bias) : NULL;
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

void clear_rows(Device *device, void *tensor, int64_t width, int64_t first, int64_t end) {
    if (first < end)
        device->ops->clear(device, element_at(device, tensor, first * width),
                           (size_t)((end - first) * width) * device->element_size);
}
