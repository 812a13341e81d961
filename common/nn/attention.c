#include "common/nn/attention.h"

AttentionActivations attention_plan(const SelfAttention *layer, Arena *arena, int64_t rows) {
    AttentionActivations a = {.qkv = arena_tensor(arena, rows, layer->qkv.out_width)};
    a.attended = arena_tensor(arena, rows, layer->out.in_width);
    a.log_sum_exp = arena_take(arena, rows, layer->heads, sizeof(float));
    return a;
}

static Attention operation(const Device *device, const SelfAttention *layer,
                           const AttentionActivations *a) {
    const int64_t width = layer->out.in_width;
    return (Attention){
        .rows = a->packing.rows,
        .sequences = a->packing.sequences,
        .longest = a->packing.longest,
        .heads = layer->heads,
        .kv_heads = layer->heads,
        .head_size = width / layer->heads,
        .offsets = a->packing.offsets,
        .causal = layer->causal,
        .dropout = a->dropout,
        .q = a->qkv,
        .k = element_at(device, a->qkv, width),
        .v = element_at(device, a->qkv, 2 * width),
        .q_stride = layer->qkv.out_width,
        .kv_stride = layer->qkv.out_width,
        .out = a->attended,
        .log_sum_exp = a->log_sum_exp,
    };
}

/* One new token attends to those in the cache, and to itself. */
static void decode(Device *device, const Attention *op, int64_t cached, const void *q) {
    const AttentionDecode one = {
        .length = cached + 1,
        .heads = op->heads,
        .kv_heads = op->kv_heads,
        .head_size = op->head_size,
        .q = q,
        .k = op->k,
        .v = op->v,
        .kv_stride = op->kv_stride,
        .out = op->out,
    };
    device->ops->attention_decode(device, &one);
}

void attention_forward(const Parameters *p, const SelfAttention *layer, AttentionActivations *a,
                       const Packing *packing, Dropout dropout, const void *in, void *out) {
    a->in = in;
    a->packing = *packing;
    a->dropout = dropout;
    Device *device = p->device;
    const Attention op = operation(device, layer, a);
    const int64_t rows = packing->rows, outputs = packing->outputs, width = layer->out.in_width;

    /* [rows, width] -> [rows, 3, heads, head_size] */
    void *qkv = element_at(device, a->qkv, packing->cached * layer->qkv.out_width);
    linear_forward(p, &layer->qkv, (LinearForward){.rows = rows, .in = in, .out = qkv});
    /* -> [rows, heads, head_size] */
    if (packing->cached > 0)
        decode(device, &op, packing->cached, qkv);
    else
        device->ops->attention_forward(device, &op);
    clear_rows(device, a->attended, width, packing->used, rows);
    /* -> [outputs, width] */
    const void *attended =
        gather_rows(p, a->attended, packing->output_rows, outputs, width, a->selected);
    linear_forward(p, &layer->out, (LinearForward){.rows = outputs, .in = attended, .out = out});
}

void attention_backward(const Parameters *p, const SelfAttention *layer,
                        const AttentionActivations *a, const Workspace *work, const void *d_out,
                        bool add) {
    Device *device = p->device;
    const Packing *packing = &a->packing;
    const int64_t rows = packing->rows, width = layer->out.in_width;
    void *d_selected = add ? work->d_residual : work->d, *d_qkv = work->d_wide;

    /* [outputs, width] -> [rows, heads, head_size] */
    linear_backward(p, &layer->out,
                    (LinearBackward){.rows = packing->outputs,
                                     .in = packing->output_rows ? a->selected : a->attended,
                                     .d_out = d_out,
                                     .d_in = d_selected});
    const void *d_attended =
        gather_rows(p, d_selected, packing->output_index, rows, width, work->branch);
    /* -> [rows, 3, heads, head_size] */
    const AttentionBackward op = {
        .forward = operation(device, layer, a),
        .d_out = d_attended,
        .d_q = d_qkv,
        .d_k = element_at(device, d_qkv, width),
        .d_v = element_at(device, d_qkv, 2 * width),
        .scratch = work->attention_scratch,
    };
    device->ops->attention_backward(device, &op);
    clear_rows(device, d_qkv, layer->qkv.out_width, packing->used, rows);
    /* -> [rows, width] */
    linear_backward(p, &layer->qkv,
                    (LinearBackward){.rows = rows,
                                     .in = a->in,
                                     .d_out = d_qkv,
                                     .d_in = work->d,
                                     .d_bias = gradients_of(p, layer->qkv.bias),
                                     .add_to_d_in = add});
}
