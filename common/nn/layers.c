#include "common/nn/layers.h"

#include <inttypes.h>

Normed normed_take(Arena *arena, int64_t rows, int64_t width, size_t element_size) {
    Normed normed;
    normed.sum = arena_take(arena, rows, width, element_size);
    normed.out = arena_take(arena, rows, width, element_size);
    normed.statistics = arena_take(arena, rows, 2, sizeof(float));
    return normed;
}

bool heads_check(int64_t width, int64_t heads, const char *key, Error *error) {
    if (width % heads != 0)
        return FAIL(error, BAD_INPUT, "model.width=%" PRId64 " is not divisible by %s=%" PRId64,
                    width, key, heads);
    return width / heads <= MAX_HEAD_SIZE ||
           FAIL(error, BAD_INPUT,
                "model.width / %s is %" PRId64 ", and a head may be at most %d wide; raise %s", key,
                width / heads, MAX_HEAD_SIZE, key);
}

void parameters_narrow(const Parameters *p, const Layout *layout) {
    if (p->narrow)
        p->device->ops->narrow(p->device, &(Narrow){layout->length, p->weights, p->narrow});
}

void sparse_gradient_begin(const Parameters *p, const Tensor *table) {
    if (!p->accumulate)
        p->device->ops->clear(p->device, gradients_of(p, table),
                              (size_t)table->count * sizeof(float));
}

static const void *operand_of(const Parameters *p, const Tensor *tensor) {
    return p->narrow && tensor ? element_at(p->device, p->narrow, tensor->offset)
                               : weights_of(p, tensor);
}

void linear_forward(const Parameters *p, const Linear *layer, LinearForward op) {
    op.in_width = layer->in_width;
    op.out_width = layer->out_width;
    op.layout = layer->layout;
    op.weight = operand_of(p, layer->weight);
    op.bias = operand_of(p, layer->bias);
    p->device->ops->linear_forward(p->device, &op);
}

void linear_backward(const Parameters *p, const Linear *layer, LinearBackward op) {
    op.in_width = layer->in_width;
    op.out_width = layer->out_width;
    op.layout = layer->layout;
    op.weight = operand_of(p, layer->weight);
    op.d_weight = gradients_of(p, layer->weight);
    op.accumulate |= p->accumulate;
    p->device->ops->linear_backward(p->device, &op);
}

void norm_forward(const Parameters *p, const Norm *layer, const Normed *to, NormForward op) {
    op.width = layer->gain->count;
    op.epsilon = layer->epsilon;
    op.gain = weights_of(p, layer->gain);
    op.bias = weights_of(p, layer->bias);
    op.sum = to->sum;
    op.out = to->out;
    op.statistics = to->statistics;
    p->device->ops->norm_forward(p->device, &op);
}

void norm_backward(const Parameters *p, const Norm *layer, const Normed *saved, NormBackward op) {
    op.width = layer->gain->count;
    op.sum = saved->sum;
    op.statistics = saved->statistics;
    op.gain = weights_of(p, layer->gain);
    op.d_gain = gradients_of(p, layer->gain);
    op.d_bias = layer->fixed_bias ? NULL : gradients_of(p, layer->bias);
    op.accumulate = p->accumulate;
    p->device->ops->norm_backward(p->device, &op);
}

const void *residual_backward(const Parameters *p, const Norm *layer, const Normed *saved,
                              const Linear *last, NormBackward op) {
    if (op.dropout.probability == 0) op.d_branch = NULL;
    op.d_branch_bias = last ? gradients_of(p, last->bias) : NULL;
    norm_backward(p, layer, saved, op);
    return op.d_branch ? op.d_branch : op.d_residual;
}

static void clear_rows(Device *device, void *tensor, int64_t width, int64_t first, int64_t end) {
    if (first < end)
        device->ops->clear(device, element_at(device, tensor, first * width),
                           (size_t)((end - first) * width) * device->element_size);
}

Attention attention_over(const Device *device, void *qkv, Attention op) {
    const int64_t width = op.heads * op.head_size;
    op.kv_heads = op.heads;
    op.q = qkv;
    op.k = element_at(device, qkv, width);
    op.v = element_at(device, qkv, 2 * width);
    op.q_stride = op.kv_stride = 3 * width;
    return op;
}

void attention_forward(Device *device, const Attention *op, int64_t used) {
    device->ops->attention_forward(device, op);
    clear_rows(device, op->out, op->heads * op->head_size, used, op->rows);
}

void attention_backward(Device *device, const Attention *op, int64_t used, const void *d_out,
                        void *d_qkv, float *scratch) {
    const int64_t width = op->heads * op->head_size;
    device->ops->attention_backward(device, &(AttentionBackward){
                                                .forward = *op,
                                                .d_out = d_out,
                                                .d_q = d_qkv,
                                                .d_k = element_at(device, d_qkv, width),
                                                .d_v = element_at(device, d_qkv, 2 * width),
                                                .scratch = scratch,
                                            });
    clear_rows(device, d_qkv, 3 * width, used, op->rows);
}

/* Of the chunk that starts at row `first`, for the rows from `start` to `end`. */
static void cross_entropy(Device *device, const VocabularyLoss *loss, int64_t stride, int64_t first,
                          int64_t start, int64_t end) {
    if (start >= end) return;
    device->ops->cross_entropy(
        device, &(CrossEntropy){end - start, loss->classes, stride, loss->targets + start,
                                loss->weights[start >= loss->split], loss->state,
                                element_at(device, loss->logits, (start - first) * stride),
                                loss->losses + start});
}

static int64_t clamp(int64_t x, int64_t least, int64_t most) {
    return x < least ? least : x < most ? x : most;
}

void vocabulary_loss(const Parameters *p, const Linear *layer, const VocabularyLoss *loss) {
    Device *device = p->device;
    for (int64_t first = 0; first < loss->rows; first += loss->chunk) {
        const int64_t end = clamp(first + loss->chunk, first, loss->rows);
        const int64_t used = clamp(loss->used, first, end), split = clamp(loss->split, first, used);
        const int64_t at = first * layer->in_width;
        const void *in = element_at(device, loss->in, at);
        linear_forward(p, layer, (LinearForward){end - first, .in = in, .out = loss->logits});
        cross_entropy(device, loss, layer->out_width, first, first, split);
        cross_entropy(device, loss, layer->out_width, first, split, used);
        if (!loss->state) continue;
        clear_rows(device, loss->logits, layer->out_width, used - first, end - first);
        LinearBackward op = {end - first,
                             .in = in,
                             .d_out = loss->logits,
                             .d_in = element_at(device, loss->d_in, at),
                             .d_bias = gradients_of(p, layer->bias),
                             .accumulate = first > 0};
        if (loss->in_linear) {
            op.in_activation = ACTIVATION_GELU_EXACT;
            op.in_linear = element_at(device, loss->in_linear, at);
            op.d_in_bias = loss->d_in_bias;
        }
        linear_backward(p, layer, op);
    }
}

int64_t vocabulary_padded(int64_t classes) {
    int64_t unit = classes < 1024 ? 16 : 64;
    return (classes + unit - 1) / unit * unit;
}

int64_t vocabulary_chunk(const Device *device, int64_t classes, int64_t rows) {
    /* Each chunk reads the whole embedding table, so it must have rows enough to pay for that. */
    int64_t most = (device->discrete ? 1 << 29 : 1 << 22) / classes;
    if (most < 384) most = 384;
    /* A GPU's chunks are whole tiles of its matmuls. */
    const int64_t unit = device->discrete ? 128 : 1;
    most -= most % unit;
    const int64_t chunks = (rows + most - 1) / most;
    return chunks == 1 ? rows : (rows + chunks * unit - 1) / (chunks * unit) * unit;
}
