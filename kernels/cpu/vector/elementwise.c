/* Operations that take each element alone. */
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/vector_math.h"

enum { CHUNK = 8192 };

static void gather_add_rows(const void *argument, Chunk rows) {
    const GatherAdd op = *(const GatherAdd *)argument;
    const int64_t C = op.width;
    for (int64_t r = rows.first; r < rows.end; r++) {
        const int64_t from = op.from ? op.from[r] : r;
        const float *in = op.in, *base = op.base;
        DropoutMask mask = row_dropout(&op.dropout, r);
        for (int64_t c = 0, left = C; left > 0; c += LANES, left -= LANES) {
            Vec x = from < 0 ? vec_set(0)
                             : drop(&mask, vec_get(in + from * (C + op.in_gap) + c, left), c);
            if (base) x += vec_get(base + r * C + c, left);
            vec_put((float *)op.out + r * C + c, x, left);
        }
    }
}

void ISA(gather_add)(Device *device, const GatherAdd *op) {
    cpu_run(device, op->rows, 4 * rows_per_task(op->width), gather_add_rows, op);
}

static void scale_chunk(const void *argument, Chunk chunk) {
    const Scale *op = argument;
    row_scale((float *)op->values + chunk.first, op->factor, chunk.end - chunk.first);
}

void ISA(scale)(Device *device, const Scale *op) {
    cpu_run(device, op->count, CHUNK, scale_chunk, op);
}

static void swiglu_rows(const void *argument, Chunk rows) {
    const SwigluForward op = *(const SwigluForward *)argument;
    for (int64_t r = rows.first, F = op.width; r < rows.end; r++) {
        const float *gate = (const float *)op.gate_up + 2 * r * F, *up = gate + F;
        float *out = (float *)op.out + r * F;
        for (int64_t c = 0, left = F; left > 0; c += LANES, left -= LANES) {
            const Vec x = vec_get(gate + c, left);
            vec_put(out + c, x * vec_logistic(x) * vec_get(up + c, left), left);
        }
    }
}

void ISA(swiglu_forward)(Device *device, const SwigluForward *op) {
    cpu_run(device, op->rows, 4 * rows_per_task(op->width), swiglu_rows, op);
}

static void swiglu_rows_backward(const void *argument, Chunk rows) {
    const SwigluBackward op = *(const SwigluBackward *)argument;
    for (int64_t r = rows.first, F = op.width; r < rows.end; r++) {
        const float *gate = (const float *)op.gate_up + 2 * r * F, *up = gate + F;
        const float *d_out = (const float *)op.d_out + r * F;
        float *d_gate = (float *)op.d_gate_up + 2 * r * F, *d_up = d_gate + F;
        for (int64_t c = 0, left = F; left > 0; c += LANES, left -= LANES) {
            const Vec x = vec_get(gate + c, left), s = vec_logistic(x);
            const Vec d = vec_get(d_out + c, left) * s;
            vec_put(d_gate + c, d * (1 + x * (1 - s)) * vec_get(up + c, left), left);
            vec_put(d_up + c, d * x, left);
        }
    }
}

void ISA(swiglu_backward)(Device *device, const SwigluBackward *op) {
    cpu_run(device, op->rows, 4 * rows_per_task(op->width), swiglu_rows_backward, op);
}
