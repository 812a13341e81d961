#include "common/nn/mlp.h"

MlpActivations mlp_plan(const Mlp *layer, Arena *arena, int64_t rows, bool training) {
    MlpActivations a = {.linear = training ? arena_tensor(arena, rows, layer->up.out_width) : NULL};
    a.hidden = arena_tensor(arena, rows, layer->up.out_width);
    return a;
}

void mlp_forward(const Parameters *p, const Mlp *layer, MlpActivations *a, int64_t rows,
                 const void *in, void *out) {
    a->rows = rows;
    a->in = in;
    /* [rows, width] -> [rows, ffn] */
    linear_forward(p, &layer->up,
                   (LinearForward){.rows = rows,
                                   .activation = layer->activation,
                                   .in = in,
                                   .linear = a->linear,
                                   .out = a->hidden});
    /* -> [rows, width] */
    if (out)
        linear_forward(p, &layer->down, (LinearForward){.rows = rows, .in = a->hidden, .out = out});
}

void mlp_backward(const Parameters *p, const Mlp *layer, const MlpActivations *a,
                  const Workspace *work, const void *d_out, void *d_in, bool add) {
    /* [rows, width] -> [rows, ffn], and back through the activation */
    linear_backward(p, &layer->down,
                    (LinearBackward){.rows = a->rows,
                                     .in_activation = layer->activation,
                                     .in_linear = a->linear,
                                     .in = a->hidden,
                                     .d_out = d_out,
                                     .d_in = work->d_wide,
                                     .d_in_bias = gradients_of(p, layer->up.bias)});
    /* -> [rows, width] */
    linear_backward(
        p, &layer->up,
        (LinearBackward){
            .rows = a->rows, .in = a->in, .d_out = work->d_wide, .d_in = d_in, .add_to_d_in = add});
}
