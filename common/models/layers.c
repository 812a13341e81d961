#include "common/models/layers.h"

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
    op.d_bias = gradients_of(p, layer->bias);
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
    p->device->ops->norm_backward(p->device, &op);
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

void vocabulary_loss(const Parameters *p, const Linear *layer, const VocabularyLoss *loss) {
    Device *device = p->device;
    for (int64_t first = 0; first < loss->rows; first += loss->chunk) {
        const int64_t end = loss->rows - first < loss->chunk ? loss->rows : first + loss->chunk;
        const int64_t split = loss->split < first ? first : loss->split < end ? loss->split : end;
        const int64_t at = first * layer->in_width;
        const void *in = element_at(device, loss->in, at);
        linear_forward(p, layer, (LinearForward){end - first, .in = in, .out = loss->logits});
        cross_entropy(device, loss, layer->out_width, first, first, split);
        cross_entropy(device, loss, layer->out_width, first, split, end);
        if (!loss->state) continue;
        LinearBackward op = {end - first, .in = in, .d_out = loss->logits,
                             .d_in = element_at(device, loss->d_in, at)};
        if (loss->in_linear) {
            op.in_activation = ACTIVATION_GELU_EXACT;
            op.in_linear = element_at(device, loss->in_linear, at);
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
    int64_t chunks = (rows + most - 1) / most;
    return (rows + chunks - 1) / chunks;
}
