#include "kernels/clip_and_scale.h"
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"

/* In elements: the longest float32 sum, and the least work for a task. */
enum { RUN = 1024, CHUNK = 16 * RUN };

typedef struct {
    const float *values;
    double *partials; /* one for each chunk */
} Squares;

static void square_chunk(const void *argument, Chunk chunk) {
    const Squares *squares = argument;
    const float *values = squares->values;
    double sum = 0;
    for (int64_t i = chunk.first; i < chunk.end; i += RUN)
        sum += row_dot(values + i, values + i, min_i64(RUN, chunk.end - i));
    squares->partials[chunk.index] = sum;
}

static double squares_of(Device *device, const float *values, int64_t count) {
    if (count == 0) return 0;
    const int64_t size = CHUNK * divide_up(count, (int64_t)CHUNK * 1024);
    const Squares squares = {.values = values, .partials = ((Cpu *)device)->partials};
    cpu_run(device, count, size, square_chunk, &squares);
    double sum = 0;
    for (int64_t i = 0; i < divide_up(count, size); i++) sum += squares.partials[i];
    return sum;
}

void ISA(sum_squares)(Device *device, const SumSquares *op) {
    *op->total += squares_of(device, op->values, op->count);
}

void ISA(clip_and_scale)(Device *device, const ClipAndScale *op) {
    decide_clip_and_scale(op, squares_of(device, op->gradients, op->count));
}

static void update_chunk(const void *argument, Chunk chunk) {
    const AdamW op = *(const AdamW *)argument;
    const double t = (double)adamw_updates(&op), lr = adamw_rate(&op);
    const float factor = op.state->gradient_factor, epsilon = (float)op.epsilon;
    const float beta1 = (float)op.beta1, rest1 = (float)(1 - op.beta1);
    const float beta2 = (float)op.beta2, rest2 = (float)(1 - op.beta2);
    const float step = (float)(lr / (1 - pow(op.beta1, t)));
    const float unbias = (float)(1 / sqrt(1 - pow(op.beta2, t)));
    const float decay = (float)(1 - lr * op.weight_decay);

    for (int64_t i = chunk.first, left = chunk.end - i; left > 0; i += LANES, left -= LANES) {
        Vec g = vec_get(op.gradients + i, left) * factor;
        Vec m = vec_get(op.first_moments + i, left) * beta1 + g * rest1;
        Vec v = vec_get(op.second_moments + i, left) * beta2 + g * g * rest2;
        Vec update = m * step / (vec_sqrt(v) * unbias + epsilon);
        vec_put(op.weights + i, vec_get(op.weights + i, left) * decay - update, left);
        vec_put(op.first_moments + i, m, left);
        vec_put(op.second_moments + i, v, left);
    }
    if (op.compute_weights)
        memcpy((float *)op.compute_weights + chunk.first, op.weights + chunk.first,
               (size_t)(chunk.end - chunk.first) * sizeof(float));
}

void ISA(adamw)(Device *device, const AdamW *op) {
    if (!op->state->skipped) cpu_run(device, op->count, CHUNK, update_chunk, op);
}
