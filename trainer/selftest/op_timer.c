#include "trainer/selftest/op_timer.h"

#include "common/base/buffer.h"
#include "common/base/process.h"
#include "common/nn/arena.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A moment at which some work starts; or, with no name, at which the last work ends. */
typedef struct {
    OperationTime work;
    int step; /* the decisions so far */
    Fence *timer;
    double clock;
} Mark;

struct OpTimer {
    Device *device;
    const Ops *real;
    Ops table;
    Buffer marks;
    int step;
};

static void mark(Device *device, OperationTime work) {
    OpTimer *s = device->listener;
    Mark *added = buffer_extend(&s->marks, sizeof *added);
    if (!added) return;
    Fence *timer = s->real->timers ? s->real->timers->create(device) : NULL;
    s->real->fence_place(device, QUEUE_COMPUTE, timer);
    *added = (Mark){.work = work, .step = s->step, .timer = timer, .clock = clock_now()};
}

static OperationTime moving(const char *name, unsigned kernels, double bytes) {
    OperationTime work = {.kernels = kernels, .bytes = bytes};
    snprintf(work.name, sizeof work.name, "%s", name);
    return work;
}

static void mark_part(Device *device, const char *name, double bytes) {
    mark(device, moving(name, 0, bytes));
}

/* The bytes of this many matrices of the compute type. */
static double matrices(const Device *device, int count, int64_t rows, int64_t width) {
    return count * (double)rows * (double)width * (double)device->element_size;
}

static OperationTime matmuls(const Device *device, int count, bool backward, int64_t rows,
                             int64_t in, int64_t out) {
    OperationTime work = {.kernels = PLAIN_PRODUCTS,
                          .flops = 2.0 * count * (double)rows * (double)in * (double)out,
                          .bytes = matrices(device, count, rows, in + out) +
                                   matrices(device, count, in, out)};
    snprintf(work.name, sizeof work.name, "matmul %" PRId64 " x %" PRId64 "%s", in, out,
             backward ? " backward" : "");
    return work;
}

/* Two matmuls forward and five backward, as FlashAttention counts, at the mean length. */
static OperationTime attention(const Device *device, const Attention *op, bool backward) {
    const int64_t width = op->heads * op->head_size, kv_width = op->kv_heads * op->head_size;
    const double pairs =
        (double)op->rows * (double)op->rows / (double)op->sequences / (op->causal ? 2 : 1);
    OperationTime work =
        moving(backward ? "attention backward" : "attention", PLAIN_ATTENTION | PLAIN_WGMMA,
               matrices(device, backward ? 4 : 2, op->rows, width + kv_width));
    work.flops = (backward ? 10 : 4) * pairs * (double)width;
    return work;
}

static OperationTime rope(const char *name, const Device *device, const Rope *op) {
    const int64_t width = (op->heads + op->kv_heads) * op->head_size;
    return moving(name, 0, matrices(device, 2 + !!op->unnormalised, op->rows, width));
}

/* One matmul between the sides forward, and two backward. */
static OperationTime contrastive(const Device *device, const Contrastive *op, bool backward) {
    const int64_t sources = (op->end - op->first) * op->batch, column = op->batches * op->batch;
    OperationTime work = moving(backward ? "contrastive loss backward" : "contrastive loss", 0,
                                matrices(device, 1, op->columns * column, op->width));
    work.flops = (backward ? 4.0 : 2.0) * (double)(sources * op->width) *
                 (double)((op->columns - 1) * column);
    return work;
}

static OperationTime decision(const Device *device, const ClipAndScale *op) {
    ((OpTimer *)device->listener)->step++;
    return moving("gradient norm", 0, 4 * (double)op->count);
}

/* Defines the stand-in for an operation. `work` may use `device` and `op`. */
#define TIMED(operation, Type, work)                                                               \
    static void timed_##operation(Device *device, const Type *op) {                                \
        mark(device, work);                                                                        \
        ((OpTimer *)device->listener)->real->operation(device, op);                                \
        mark(device, (OperationTime){0});                                                          \
    }

TIMED(embed_forward, EmbedForward,
      moving("embedding", 0, (double)(op->rows * op->width) * (double)(4 + device->element_size)))
TIMED(embed_backward, EmbedBackward,
      moving("embedding backward", 0, matrices(device, 2, op->rows, op->width)))
TIMED(linear_forward, LinearForward,
      matmuls(device, 1, false, op->rows, op->in_width, op->out_width))
TIMED(linear_backward, LinearBackward,
      matmuls(device, !!op->d_in + !!op->d_weight, true, op->rows, op->in_width, op->out_width))
TIMED(scale, Scale, moving("scale", 0, matrices(device, 2, op->count, 1)))
TIMED(norm_forward, NormForward,
      moving(norm_name(op->kind, false), PLAIN_NORMS,
             matrices(device, 3 + !!op->residual, op->rows, op->width)))
TIMED(norm_backward, NormBackward,
      moving(norm_name(op->kind, true), PLAIN_NORMS,
             matrices(device, 3 + !!op->d_sum + !!op->d_branch, op->rows, op->width)))
TIMED(swiglu_forward, SwigluForward, moving("SwiGLU", 0, matrices(device, 3, op->rows, op->width)))
TIMED(swiglu_backward, SwigluBackward,
      moving("SwiGLU backward", 0, matrices(device, 5, op->rows, op->width)))
TIMED(rope_forward, Rope, rope("RoPE", device, op))
TIMED(rope_backward, RopeBackward, rope("RoPE backward", device, &op->forward))
TIMED(gather_add, GatherAdd,
      moving("gather-add", 0, matrices(device, 2 + !!op->base, op->rows, op->width)))
TIMED(attention_forward, Attention, attention(device, op, false))
TIMED(attention_backward, AttentionBackward, attention(device, &op->forward, true))
TIMED(cross_entropy, CrossEntropy,
      moving("cross-entropy", PLAIN_LOSS, matrices(device, 2, op->rows, op->stride)))
TIMED(sentence_loss, SentenceLoss,
      moving("sentence losses", 0, matrices(device, 4, op->pairs, op->width)))
TIMED(pool_forward, PoolRows, moving("pooling", 0, matrices(device, 2, op->sequences, op->width)))
TIMED(pool_backward, PoolRowsBackward,
      moving("pooling backward", 0, matrices(device, 3, op->forward.sequences, op->forward.width)))
TIMED(activate_forward, ActivateForward, moving("activation", 0, matrices(device, 2, op->count, 1)))
TIMED(activate_backward, ActivateBackward,
      moving("activation backward", 0, matrices(device, 3, op->count, 1)))
TIMED(unit_forward, UnitForward, moving("unit length", 0, matrices(device, 2, op->rows, op->width)))
TIMED(unit_backward, UnitBackward,
      moving("unit length backward", 0, matrices(device, 3, op->rows, op->width)))
TIMED(contrastive_forward, Contrastive, contrastive(device, op, false))
TIMED(contrastive_backward, ContrastiveBackward, contrastive(device, &op->forward, true))
TIMED(squared_error, SquaredError,
      moving("squared error", 0, matrices(device, 2 + !!op->state, op->rows, op->width)))
TIMED(keep_nearest, KeepNearest,
      moving("nearest neighbours", 0, matrices(device, 1, op->rows, op->columns)))
TIMED(sum, Sum, moving("summing losses", 0, 4 * (double)op->count))
TIMED(sum_squares, SumSquares, moving("gradient norm", 0, 4 * (double)op->count))
TIMED(checksum, Checksum, moving("checksum", 0, (double)op->bytes))
TIMED(clip_and_scale, ClipAndScale, decision(device, op))
TIMED(adamw, AdamW,
      moving("AdamW", 0,
             (double)op->count *(double)(28 + (op->compute_weights ? device->element_size : 0))))

TIMED(attention_decode, AttentionDecode,
      moving("decoding", 0, matrices(device, 2, op->length, op->kv_heads * op->head_size)))
TIMED(muon, Muon, moving("Muon", 0, 20 * (double)(op->count * op->rows * op->columns)))

#define STAND_IN(operation, Type) t->operation = timed_##operation;

OpTimer *op_timer_start(Device *device) {
    OpTimer *s = malloc(sizeof *s);
    if (!s) return NULL;
    *s = (OpTimer){.device = device, .real = device->ops, .table = *device->ops};
    Ops *t = &s->table;
    FOR_EACH_OPERATION(STAND_IN)
    t->sum = timed_sum;
    t->graphs = NULL;
    device->ops = t;
    device->on_part = mark_part;
    device->listener = s;
    return s;
}

static void add_work(const OpTimer *s, const Mark *start, StepTimes *times) {
    OperationTime *total = times->operations, *end = total + times->count;
    while (total < end && strcmp(total->name, start->work.name) != 0) total++;
    if (total == times->operations + LENGTH(times->operations)) return;
    if (total == end) {
        *total = moving(start->work.name, start->work.kernels, 0);
        times->count++;
    }
    const Timers *timers = s->real->timers;
    const double share = 1.0 / (s->step - 1);
    total->calls += share;
    total->flops += share * start->work.flops;
    total->bytes += share * start->work.bytes;
    total->seconds += share * (timers ? timers->seconds(s->device, start->timer, start[1].timer)
                                      : start[1].clock - start->clock);
}

bool op_timer_stop(OpTimer *s, StepTimes *times, Error *error) {
    Device *device = s->device;
    device->ops = s->real;
    device->on_part = NULL;
    times->count = 0;
    const Mark *marks = (const void *)s->marks.data, *end = marks + s->marks.size / sizeof *marks;
    const bool ok = device_finish(device, error) && buffer_check(&s->marks, error);
    for (const Mark *m = marks; ok && m + 1 < end; m++)
        if (*m->work.name && m->step > 0 && m->step < s->step) add_work(s, m, times);
    for (const Mark *m = marks; m < end; m++) device->ops->fence_destroy(device, m->timer);
    buffer_free(&s->marks);
    free(s);
    return ok;
}
