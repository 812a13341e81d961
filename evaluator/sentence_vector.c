#include "evaluator/sentence_vector.h"

#include <math.h>

static float pool_column(PoolingMode mode, const Vectors *tokens, int64_t first, int64_t column) {
    if (mode == POOL_FIRST || mode == POOL_LAST)
        return vector_at(tokens, mode == POOL_FIRST ? first : tokens->rows - 1)[column];
    double sum = 0, total_weight = 0;
    float highest = -INFINITY;
    for (int64_t row = first; row < tokens->rows; row++) {
        const float value = vector_at(tokens, row)[column];
        const double weight = mode == POOL_WEIGHTED_MEAN ? (double)row + 1 : 1;
        sum += weight * value;
        total_weight += weight;
        highest = value > highest ? value : highest;
    }
    return mode == POOL_MAX
               ? highest
               : (float)(sum / (mode == POOL_MEAN_SQRT ? sqrt(total_weight) : total_weight));
}

static void dense(const VectorModule *m, const float *in, float *out) {
    for (int64_t c = 0; c < m->width; c++) {
        const double linear =
            vector_dot(m->weight + c * m->in_width, in, m->in_width) + (m->bias ? m->bias[c] : 0);
        const double residual = m->projection
                                    ? vector_dot(m->projection + c * m->in_width, in, m->in_width)
                                : m->adds_input ? in[c]
                                                : 0;
        out[c] = (float)(m->activation(linear) + residual);
    }
}

static void layer_norm(const VectorModule *m, const float *in, float *out) {
    const double epsilon = 1e-5, width = (double)m->width;
    double mean = 0, variance = 0;
    for (int64_t c = 0; c < m->width; c++) mean += in[c] / width;
    for (int64_t c = 0; c < m->width; c++) variance += (in[c] - mean) * (in[c] - mean) / width;
    for (int64_t c = 0; c < m->width; c++)
        out[c] = (float)((in[c] - mean) / sqrt(variance + epsilon) * m->weight[c] + m->bias[c]);
}

void sentence_vector(const Pooling *p, const Vectors *tokens, int64_t unpooled,
                     const Vectors *stages, float *out) {
    const int64_t first = unpooled < tokens->rows ? unpooled : tokens->rows - 1;
    int stage = 0;
    for (int i = 0; i < p->mode_count; i++)
        for (int64_t c = 0; c < tokens->width; c++)
            vector_at(stages, 0)[i * tokens->width + c] =
                pool_column(p->modes[i], tokens, first, c);
    for (const VectorModule *m = p->modules; m < p->modules + p->module_count; m++) {
        float *in = vector_at(stages, stage);
        if (m->kind == MODULE_NORMALIZE)
            vectors_normalise(&(Vectors){.values = in, .rows = 1, .width = m->width});
        else
            (m->kind == MODULE_DENSE ? dense : layer_norm)(m, in,
                                                           vector_at(stages, stage = !stage));
    }
    memcpy(out, vector_at(stages, stage), (size_t)p->width * sizeof *out);
}
