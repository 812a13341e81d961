#include "kernels/clip_and_scale.h"
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"

/* In elements: the longest float32 sum, and the least work for a task. */
enum { RUN = 1024, CHUNK = 16 * RUN };

typedef struct {
    const StepDecide *op;
    int64_t chunk;
    double *partials;
} Squares;

static void sum_squares(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const Squares *squares = argument;
    const float *gradients = squares->op->gradients;
    Span span = span_of(index, squares->chunk, squares->op->count);
    double sum = 0;
    for (int64_t i = span.first; i < span.end; i += RUN)
        sum += row_dot(gradients + i, gradients + i, min_i64(RUN, span.end - i));
    squares->partials[index] = sum;
}

void ISA(step_decide)(Device *device, const StepDecide *op) {
    int64_t chunk = CHUNK * divide_up(op->count, (int64_t)CHUNK * 1024);
    int64_t count = divide_up(op->count, chunk);
    Squares squares = {op, chunk, ((Cpu *)device)->partials};
    cpu_run(device, count, sum_squares, &squares);
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += squares.partials[i];
    decide_step(op, sum);
}

static void update_chunk(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const AdamW op = *(const AdamW *)argument;
    Span span = span_of(index, CHUNK, op.count);
    const double t = (double)op.state->updates, lr = op.state->lr.adamw;
    const float factor = op.state->gradient_factor, epsilon = (float)op.epsilon;
    const float beta1 = (float)op.beta1, rest1 = (float)(1 - op.beta1);
    const float beta2 = (float)op.beta2, rest2 = (float)(1 - op.beta2);
    const float step = (float)(lr / (1 - pow(op.beta1, t)));
    const float unbias = (float)(1 / sqrt(1 - pow(op.beta2, t)));
    const float decay = (float)(1 - lr * op.weight_decay);

    for (int64_t i = span.first, left = span.end - i; left > 0; i += LANES, left -= LANES) {
        Vec g = vec_get(op.gradients + i, left) * factor;
        Vec m = vec_get(op.first_moments + i, left) * beta1 + g * rest1;
        Vec v = vec_get(op.second_moments + i, left) * beta2 + g * g * rest2;
        Vec update = m * step / (vec_sqrt(v) * unbias + epsilon);
        vec_put(op.weights + i, vec_get(op.weights + i, left) * decay - update, left);
        vec_put(op.first_moments + i, m, left);
        vec_put(op.second_moments + i, v, left);
    }
    if (op.narrow)
        memcpy((float *)op.narrow + span.first, op.weights + span.first,
               (size_t)(span.end - span.first) * sizeof(float));
}

void ISA(adamw)(Device *device, const AdamW *op) {
    if (!op->state->skipped) cpu_run(device, divide_up(op->count, CHUNK), update_chunk, op);
}
