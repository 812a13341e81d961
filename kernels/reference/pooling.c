/* From tokens to a sentence's embedding: pooling, a dense layer's activation, and unit length. */
#include "kernels/pooling.h"

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

#include <math.h>

static int64_t row_of_maximum(const PoolRows *op, const PooledRows *rows, int64_t c) {
    const float *in = op->in;
    int64_t best = rows->first;
    for (int64_t r = best + 1; r < rows->end; r++)
        if (replaces_maximum(in[r * op->width + c], in[best * op->width + c])) best = r;
    return best;
}

void reference_pool_forward(const PoolRows *op) {
    const float *in = op->in;
    const int64_t C = op->width;
    for (int64_t s = 0; s < op->sequences; s++) {
        const PooledRows rows = pooled_rows(op, s);
        float *out = (float *)op->out + s * (C + op->out_gap);
        for (int64_t c = 0; c < C; c++) {
            double sum = 0;
            for (int64_t r = rows.first; r < rows.end; r++)
                sum += (double)pooled_weight(&rows, r) * in[r * C + c];
            out[c] = op->mode == POOL_MAX ? in[row_of_maximum(op, &rows, c) * C + c]
                                          : (float)(sum / rows.divisor);
        }
    }
}

void reference_pool_backward(const PoolRowsBackward *op) {
    const PoolRows *f = &op->forward;
    float *d_in = op->d_in;
    const int64_t C = f->width;
    for (int64_t s = 0; s < f->sequences; s++) {
        const PooledRows rows = pooled_rows(f, s);
        const float *d_out = (const float *)op->d_out + s * (C + f->out_gap);
        for (int64_t c = 0; c < C; c++)
            if (f->mode == POOL_MAX)
                d_in[row_of_maximum(f, &rows, c) * C + c] += d_out[c];
            else
                for (int64_t r = rows.first; r < rows.end; r++)
                    d_in[r * C + c] +=
                        (float)((double)d_out[c] * pooled_weight(&rows, r) / rows.divisor);
    }
}

typedef struct {
    double value, slope;
} Point;

static Point evaluate(Pointwise function, double x) {
    const double s = 1 / (1 + exp(-x)), normal = (1 + erf(x / M_SQRT2)) / 2;
    switch (function) {
    case POINTWISE_TANH: return (Point){.value = tanh(x), .slope = 1 - tanh(x) * tanh(x)};
    case POINTWISE_RELU: return (Point){.value = x < 0 ? 0 : x, .slope = x > 0};
    case POINTWISE_GELU:
        return (Point){.value = x * normal, .slope = normal + x * exp(-x * x / 2) / sqrt(2 * M_PI)};
    case POINTWISE_SIGMOID: return (Point){.value = s, .slope = s * (1 - s)};
    case POINTWISE_SILU: break;
    }
    return (Point){.value = x * s, .slope = s * (1 + x * (1 - s))};
}

void reference_activate_forward(const ActivateForward *op) {
    const float *in = op->in;
    float *out = op->out;
    for (int64_t i = 0; i < op->count; i++) out[i] = (float)evaluate(op->function, in[i]).value;
}

void reference_activate_backward(const ActivateBackward *op) {
    const float *in = op->in;
    float *d = op->d_values;
    for (int64_t i = 0; i < op->count; i++)
        d[i] = (float)(d[i] * evaluate(op->function, in[i]).slope);
}

void reference_unit_forward(const UnitForward *op) {
    const int64_t C = op->width;
    for (int64_t r = 0; r < op->rows; r++) {
        const float *x = (const float *)op->in + r * C;
        const double length = reference_length(x, C);
        for (int64_t c = 0; c < C; c++) ((float *)op->out)[r * C + c] = (float)(x[c] / length);
    }
}

void reference_unit_backward(const UnitBackward *op) {
    const int64_t C = op->width;
    for (int64_t r = 0; r < op->rows; r++) {
        const float *x = (const float *)op->in + r * C;
        float *d = (float *)op->d_values + r * C;
        const double length = reference_length(x, C);
        const double along = length > UNIT_EPSILON ? reference_dot(x, d, C) / length : 0;
        for (int64_t c = 0; c < C; c++) d[c] = (float)((d[c] - along * x[c] / length) / length);
    }
}
