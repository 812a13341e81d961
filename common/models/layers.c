#include "common/models/layers.h"

#include "common/models/arena.h"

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
    op.d_bias = gradients_of(p, layer->bias);
    p->device->ops->norm_backward(p->device, &op);
}

void vocabulary_loss(const Parameters *p, const Linear *layer, const VocabularyLoss *loss) {
    Device *device = p->device;
    for (int64_t first = 0; first < loss->rows; first += loss->chunk) {
        int64_t rows = loss->rows - first < loss->chunk ? loss->rows - first : loss->chunk;
        const void *in = element_at(device, loss->in, first * layer->in_width);
        linear_forward(p, layer, (LinearForward){rows, .in = in, .out = loss->logits});
        device->ops->cross_entropy(
            device, &(CrossEntropy){rows, loss->classes, layer->out_width, loss->targets + first,
                                    loss->weight, loss->state, loss->logits, loss->losses + first});
        if (!loss->state) continue;
        void *d_in = element_at(device, loss->d_in, first * layer->in_width);
        linear_backward(p, layer,
                        (LinearBackward){rows, .in = in, .d_out = loss->logits, .d_in = d_in});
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
