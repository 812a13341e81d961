#include "common/models/builder.h"

#include <math.h>
#include <string.h>

InitMethod init_named(const char *name) {
    return strcmp(name, "normal") == 0           ? INIT_NORMAL
           : strcmp(name, "xavier_uniform") == 0 ? INIT_XAVIER_UNIFORM
           : strcmp(name, "xavier_normal") == 0  ? INIT_XAVIER_NORMAL
                                                 : INIT_TORCH;
}

static Tensor weight_tensor(const Builder *b, int64_t in, int64_t out) {
    Tensor t = {.rows = out, .columns = in, .part = b->part, .deviation = b->deviation};
    t.uniform = b->method == INIT_TORCH || b->method == INIT_XAVIER_UNIFORM;
    if (b->method == INIT_TORCH)
        t.deviation = 1 / sqrtf(3 * (float)in);
    else if (b->method != INIT_NORMAL)
        t.deviation = sqrtf(2 / (float)(in + out));
    return t;
}

Tensor bias_tensor(const Builder *b, int64_t in, int64_t out) {
    Tensor t = weight_tensor(b, in, out);
    t.rows = 0;
    t.columns = out;
    if (b->method != INIT_TORCH) t.deviation = 0;
    return t;
}

/* Returns the first. */
static const Tensor *add_joined(const Builder *b, Tensor t, const char *prefix,
                                const char *const *names, const char *suffix) {
    const Tensor *first = layout_add(b->layout, t, 0, "%s.%s.%s", prefix, *names, suffix);
    t.joined = true;
    while (*++names) layout_add(b->layout, t, 0, "%s.%s.%s", prefix, *names, suffix);
    return first;
}

Linear build_linear(const Builder *b, const char *prefix, const char *const *names, int64_t in,
                    int64_t out) {
    Linear linear = {.in_width = in, .layout = WEIGHT_OUT_IN};
    for (const char *const *name = names; *name; name++) linear.out_width += out;
    Tensor weight = weight_tensor(b, in, out);
    weight.outputs = b->in_block ? out : 0;
    linear.weight = add_joined(b, weight, prefix, names, "weight");
    linear.bias = add_joined(b, bias_tensor(b, in, out), prefix, names, "bias");
    return linear;
}

Norm build_norm(const Builder *b, const char *prefix, const char *name, int64_t width,
                double epsilon) {
    Tensor ones = {.columns = width, .part = b->part, .mean = 1}, zeros = ones;
    zeros.mean = 0;
    Norm norm = {.epsilon = (float)epsilon};
    norm.gain = layout_add(b->layout, ones, 0, "%s.%s.weight", prefix, name);
    norm.bias = layout_add(b->layout, zeros, 0, "%s.%s.bias", prefix, name);
    return norm;
}
