/* A stack's forward and backward passes. */
#include "common/models/stack.h"

enum { SITE_WEIGHTS, SITE_ATTENTION, SITE_OUTPUT, SITES };

/* One layer of one pass. */
typedef struct {
    const StackLayer *w;
    const StackActivations *a;
    const void *in;
    Attention attention;
    bool narrows;
    int64_t later; /* the rows after attention */
    const void *attended, *residual;
    Dropout attention_dropout, output_dropout;
} Layer;

static Dropout dropout_at(const Stack *stack, const StackPass *pass, int64_t l, int site,
                          const uint64_t *keys) {
    double probability =
        site == SITE_WEIGHTS ? stack->shape.attention_dropout : stack->shape.dropout;
    return (Dropout){pass->mode == STACK_INFER ? 0 : (float)probability,
                     stack->first_site + (uint32_t)(SITES * l + site), keys};
}

static Layer layer_at(const Device *device, const Stack *stack, const StackPass *pass, int64_t l) {
    const Packing *packing = &pass->packing;
    Layer x = {&stack->layers[l], &pass->layers[l],
               l > 0 ? pass->layers[l - 1].output.out : pass->in};
    const Attention attention = {
        .rows = packing->rows,
        .sequences = packing->sequences,
        .longest = packing->longest,
        .heads = stack->shape.heads,
        .head_size = stack->shape.width / stack->shape.heads,
        .offsets = packing->offsets,
        .dropout = dropout_at(stack, pass, l, SITE_WEIGHTS, packing->keys),
        .out = x.a->attended,
        .log_sum_exp = x.a->log_sum_exp,
    };
    x.attention = attention_over(device, x.a->qkv, attention);
    x.narrows = packing->keep && l == stack->shape.layers - 1;
    x.later = x.narrows ? packing->kept : packing->rows;
    x.attended = x.narrows ? pass->kept_attended : x.a->attended;
    x.residual = x.narrows ? pass->kept_in : x.in;
    const uint64_t *keys = x.narrows ? packing->kept_keys : packing->keys;
    x.attention_dropout = dropout_at(stack, pass, l, SITE_ATTENTION, keys);
    x.output_dropout = dropout_at(stack, pass, l, SITE_OUTPUT, keys);
    return x;
}

static void layer_forward(const Parameters *p, const Stack *stack, const StackPass *pass,
                          const Workspace *work, int64_t l) {
    const Layer x = layer_at(p->device, stack, pass, l);
    const StackLayer *w = x.w;
    const StackActivations *a = x.a;
    const int64_t C = stack->shape.width;

    linear_forward(p, &w->qkv, (LinearForward){pass->packing.rows, .in = x.in, .out = a->qkv});
    attention_forward(p->device, &x.attention, pass->packing.used);
    if (x.narrows) {
        const int32_t *keep = pass->packing.keep;
        mix(p, (Mix){x.later, C, .from = keep, .in = a->attended, .out = pass->kept_attended});
        mix(p, (Mix){x.later, C, .from = keep, .in = x.in, .out = pass->kept_in});
    }
    linear_forward(p, &w->attention_out,
                   (LinearForward){x.later, .in = x.attended, .out = work->branch});
    norm_forward(p, &w->attention_norm, &a->attention,
                 (NormForward){x.later, .dropout = x.attention_dropout, .residual = x.residual,
                               .branch = work->branch});

    linear_forward(p, &w->up,
                   (LinearForward){x.later, .activation = stack->shape.gelu, .in = a->attention.out,
                                   .linear = a->up_linear, .out = a->up});
    linear_forward(p, &w->down, (LinearForward){x.later, .in = a->up, .out = work->branch});
    norm_forward(p, &w->output_norm, &a->output,
                 (NormForward){x.later, .dropout = x.output_dropout, .residual = a->attention.out,
                               .branch = work->branch});
}

/* Each sub-layer's first linear layer adds its input's gradient to that of the residual. */
static void layer_backward(const Parameters *p, const Stack *stack, const StackPass *pass,
                           const Workspace *work, int64_t l) {
    const Layer x = layer_at(p->device, stack, pass, l);
    const StackLayer *w = x.w;
    const StackActivations *a = x.a;
    const int64_t rows = pass->packing.rows, C = stack->shape.width;
    const int32_t *place = pass->packing.place;
    void *d = work->d, *d_middle = work->d_residual;

    const void *d_branch =
        residual_backward(p, &w->output_norm, &a->output, &w->down,
                          (NormBackward){x.later, .dropout = x.output_dropout, .d_out = d,
                                         .d_residual = d_middle, .d_branch = work->branch});
    linear_backward(p, &w->down,
                    (LinearBackward){x.later, .in_activation = stack->shape.gelu,
                                     .in_linear = a->up_linear, .in = a->up, .d_out = d_branch,
                                     .d_in = work->d_wide,
                                     .d_in_bias = gradients_of(p, w->up.bias)});
    linear_backward(p, &w->up,
                    (LinearBackward){x.later, .in = a->attention.out, .d_out = work->d_wide,
                                     .d_in = d_middle, .add_to_d_in = true});

    /* Where rows were left out, `d` must stay free for their return. */
    d_branch =
        residual_backward(p, &w->attention_norm, &a->attention, &w->attention_out,
                          (NormBackward){x.later, .dropout = x.attention_dropout, .d_out = d_middle,
                                         .d_residual = x.narrows ? work->branch : d,
                                         .d_branch = x.narrows ? d : work->branch});
    linear_backward(
        p, &w->attention_out,
        (LinearBackward){x.later, .in = x.attended, .d_out = d_branch, .d_in = d_middle});
    if (x.narrows) mix(p, (Mix){rows, C, .from = place, .in = d_middle, .out = d});
    attention_backward(p->device, &x.attention, pass->packing.used, x.narrows ? d : d_middle,
                       work->d_wide, work->attention_scratch);
    if (x.narrows) mix(p, (Mix){rows, C, .from = place, .in = work->branch, .out = d});
    linear_backward(p, &w->qkv,
                    (LinearBackward){rows, .in = x.in, .d_out = work->d_wide, .d_in = d,
                                     .d_bias = gradients_of(p, w->qkv.bias), .add_to_d_in = true});
}

void *stack_forward(const Parameters *p, const Stack *stack, StackPass *pass, const Workspace *work,
                    const void *in) {
    pass->in = in;
    for (int64_t l = 0; l < stack->shape.layers; l++) layer_forward(p, stack, pass, work, l);
    return pass->layers[stack->shape.layers - 1].output.out;
}

void stack_backward(const Parameters *p, const Stack *stack, const StackPass *pass,
                    const Workspace *work) {
    const int64_t last = stack->shape.layers - 1;
    for (int64_t l = last; l >= 0; l--) {
        if (pass->mode == STACK_RECOMPUTE && l < last) layer_forward(p, stack, pass, work, l);
        layer_backward(p, stack, pass, work, l);
        /* The head's turn comes before the pooler's, which lies after it. */
        if (stack->layers[l].qkv.weight->part == PART_MODEL)
            gradients_finished(p, stack->layers[l].qkv.weight);
    }
}
