/* Operations that take each element alone. */
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/vector_math.h"

enum { CHUNK = 8192 };

static void mix_rows(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const Mix op = *(const Mix *)argument;
    const int64_t C = op.width;
    Span rows = span_of(index, 4 * rows_per_task(C), op.rows);
    for (int64_t r = rows.first; r < rows.end; r++) {
        const int64_t from = op.from ? op.from[r] : r;
        const float *in = op.in, *base = op.base;
        Noise noise = row_noise(&op.dropout, r);
        for (int64_t c = 0, left = C; left > 0; c += LANES, left -= LANES) {
            Vec x = from < 0 ? vec_set(0) : drop(&noise, vec_get(in + from * C + c, left), c);
            if (base) x += vec_get(base + r * C + c, left);
            vec_put((float *)op.out + r * C + c, x, left);
        }
    }
}

void ISA(mix)(Device *device, const Mix *op) {
    cpu_run(device, divide_up(op->rows, 4 * rows_per_task(op->width)), mix_rows, op);
}

/* Only a row for each sentence comes this way, so libm's is fast enough. */
static void tanh_chunk(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const TanhForward *op = argument;
    float *values = op->values;
    Span span = span_of(index, CHUNK, op->count);
    for (int64_t i = span.first; i < span.end; i++) values[i] = tanhf(values[i]);
}

void ISA(tanh_forward)(Device *device, const TanhForward *op) {
    cpu_run(device, divide_up(op->count, CHUNK), tanh_chunk, op);
}

static void tanh_chunk_backward(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const TanhBackward *op = argument;
    float *d = op->d_values;
    Span span = span_of(index, CHUNK, op->count);
    for (int64_t i = span.first, left = span.end - i; left > 0; i += LANES, left -= LANES) {
        Vec y = vec_get((const float *)op->values + i, left);
        vec_put(d + i, vec_get(d + i, left) * (1 - y * y), left);
    }
}

void ISA(tanh_backward)(Device *device, const TanhBackward *op) {
    cpu_run(device, divide_up(op->count, CHUNK), tanh_chunk_backward, op);
}
