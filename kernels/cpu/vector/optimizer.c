#include "kernels/clip_and_scale.h"
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"

/* In elements: the longest float32 sum, and the least work for a task. */
enum { RUN = 1024, CHUNK = 16 * RUN };

typedef struct {
    const float *gradients;
    double *partials; /* one for each chunk */
} Squares;

static void sum_squares(const void *argument, Chunk chunk) {
    const Squares *squares = argument;
    const float *gradients = squares->gradients;
    double sum = 0;
    for (int64_t i = chunk.first; i < chunk.end; i += RUN)
        sum += row_dot(gradients + i, gradients + i, min_i64(RUN, chunk.end - i));
    squares->partials[chunk.index] = sum;
}

void ISA(clip_and_scale)(Device *device, const ClipAndScale *op) {
    const int64_t size = CHUNK * divide_up(op->count, (int64_t)CHUNK * 1024);
    const Squares squares = {.gradients = op->gradients, .partials = ((Cpu *)device)->partials};
    cpu_run(device, op->count, size, sum_squares, &squares);
    double sum = 0;
    for (int64_t i = 0; i < divide_up(op->count, size); i++) sum += squares.partials[i];
    decide_clip_and_scale(op, sum);
}

static void update_chunk(const void *argument, Chunk chunk) {
    const AdamW op = *(const AdamW *)argument;
    const double t = (double)adamw_updates(&op), lr = op.state->lr.adamw;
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
