/* From tokens to a sentence's embedding: pooling, a dense layer's activation, and unit length. */
#include "kernels/pooling.h"

#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/vector_math.h"
#include "kernels/unit_length.h"

enum { CHUNK = 8192 };

typedef struct {
    Vec values;
    VecInt rows;
} Maxima;

/* Of the columns from `c` on, by the rule of replaces_maximum. */
INLINE Maxima find_maxima(const PoolRows *op, const PooledRows *rows, int64_t c) {
    Maxima best = {.values = vec_set(-INFINITY), .rows = (VecInt){0} + (int32_t)rows->first};
    for (int64_t r = rows->first; r < rows->end; r++) {
        const Vec x = vec_get((const float *)op->in + r * op->width + c, op->width - c);
        const VecInt replaces = (x > best.values) | ~(x <= INFINITY);
        best.values = vec_select(replaces, x, best.values);
        best.rows = (replaces & (int32_t)r) | (~replaces & best.rows);
    }
    return best;
}

INLINE Vec weighted_sum(const PoolRows *op, const PooledRows *rows, int64_t c) {
    Vec sum = {0};
    for (int64_t r = rows->first; r < rows->end; r++)
        sum += vec_get((const float *)op->in + r * op->width + c, op->width - c) *
               pooled_weight(rows, r);
    return sum;
}

static void pool_sequence(const void *argument, Chunk chunk) {
    const PoolRows *op = argument;
    const PooledRows rows = pooled_rows(op, chunk.index);
    float *out = (float *)op->out + chunk.index * (op->width + op->out_gap);
    for (int64_t c = 0, left = op->width; left > 0; c += LANES, left -= LANES)
        vec_put(out + c,
                op->mode == POOL_MAX ? find_maxima(op, &rows, c).values
                                     : weighted_sum(op, &rows, c) / rows.divisor,
                left);
}

void ISA(pool_forward)(Device *device, const PoolRows *op) {
    cpu_run(device, op->sequences, 1, pool_sequence, op);
}

static void pool_sequence_backward(const void *argument, Chunk chunk) {
    const PoolRowsBackward *op = argument;
    const PoolRows *f = &op->forward;
    const PooledRows rows = pooled_rows(f, chunk.index);
    const int64_t C = f->width;
    const float *d_out = (const float *)op->d_out + chunk.index * (C + f->out_gap);
    float *d_in = op->d_in;
    if (f->mode != POOL_MAX) {
        for (int64_t r = rows.first; r < rows.end; r++)
            row_add(d_in + r * C, pooled_weight(&rows, r) / rows.divisor, d_out, C);
        return;
    }
    for (int64_t c = 0; c < C; c += LANES) {
        const VecInt winners = find_maxima(f, &rows, c).rows;
        for (int64_t i = 0; i < min_i64(LANES, C - c); i++)
            d_in[winners[i] * C + c + i] += d_out[c + i];
    }
}

void ISA(pool_backward)(Device *device, const PoolRowsBackward *op) {
    cpu_run(device, op->forward.sequences, 1, pool_sequence_backward, op);
}

typedef struct {
    Vec value, slope;
} Point;

INLINE Point times_gate(Vec x, Gate gate) {
    return (Point){.value = x * gate.value, .slope = gate.value + x * gate.slope};
}

INLINE Point evaluate(Pointwise function, Vec x) {
    if (function == POINTWISE_GELU) return times_gate(x, gate_exact(x));
    if (function == POINTWISE_RELU)
        return (Point){.value = vec_max(vec_set(0), x),
                       .slope = vec_select(x > 0, vec_set(1), vec_set(0))};
    if (function == POINTWISE_TANH) {
        /* Through the logistic function, it would lose the digits of small values. */
        for (int i = 0; i < LANES; i++) x[i] = tanhf(x[i]);
        return (Point){.value = x, .slope = 1 - x * x};
    }
    const Vec s = vec_logistic(x), slope = s * (1 - s);
    return function == POINTWISE_SIGMOID ? (Point){.value = s, .slope = slope}
                                         : times_gate(x, (Gate){.value = s, .slope = slope});
}

static void activate_chunk(const void *argument, Chunk chunk) {
    const ActivateForward op = *(const ActivateForward *)argument;
    for (int64_t i = chunk.first, left = chunk.end - i; left > 0; i += LANES, left -= LANES) {
        const Vec x = vec_get((const float *)op.in + i, left);
        vec_put((float *)op.out + i, evaluate(op.function, x).value, left);
    }
}

void ISA(activate_forward)(Device *device, const ActivateForward *op) {
    cpu_run(device, op->count, CHUNK, activate_chunk, op);
}

static void activate_chunk_backward(const void *argument, Chunk chunk) {
    const ActivateBackward op = *(const ActivateBackward *)argument;
    float *d = op.d_values;
    for (int64_t i = chunk.first, left = chunk.end - i; left > 0; i += LANES, left -= LANES) {
        const Vec x = vec_get((const float *)op.in + i, left);
        vec_put(d + i, vec_get(d + i, left) * evaluate(op.function, x).slope, left);
    }
}

void ISA(activate_backward)(Device *device, const ActivateBackward *op) {
    cpu_run(device, op->count, CHUNK, activate_chunk_backward, op);
}

static void unit_rows(const void *argument, Chunk rows) {
    const UnitForward *op = argument;
    for (int64_t r = rows.first, C = op->width; r < rows.end; r++) {
        const float *x = (const float *)op->in + r * C;
        row_copy((float *)op->out + r * C, inverse_length(row_dot(x, x, C)), x, C);
    }
}

void ISA(unit_forward)(Device *device, const UnitForward *op) {
    cpu_run(device, op->rows, rows_per_task(op->width), unit_rows, op);
}

static void unit_rows_backward(const void *argument, Chunk rows) {
    const UnitBackward *op = argument;
    for (int64_t r = rows.first, C = op->width; r < rows.end; r++) {
        const float *x = (const float *)op->in + r * C, inverse = inverse_length(row_dot(x, x, C));
        float *d = (float *)op->d_values + r * C;
        row_add(d, radial_factor(row_dot(x, d, C) * inverse, inverse), x, C);
        row_scale(d, inverse, C);
    }
}

void ISA(unit_backward)(Device *device, const UnitBackward *op) {
    cpu_run(device, op->rows, rows_per_task(op->width), unit_rows_backward, op);
}
