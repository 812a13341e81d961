/* The last part of `clip_and_scale`, shared by every back end: whether the step is skipped, the
 * factor that unscales and clips its gradient, and the next loss scale. */
#pragma once

#include "kernels/ops.h"

#include <float.h>
#include <math.h>

/* As torch.amp.GradScaler has them, but the scale stays between 1 and 2^32. */
enum { INITIAL_LOSS_SCALE = 65536, GROWTH_INTERVAL = 2000 };

/* Updates op->state, given the sum of the gradients' squares. */
EVERYWHERE void decide_clip_and_scale(const ClipAndScale *op, double squares) {
    StepState *state = op->state;
    double norm = sqrt(squares + state->gradient_squares) / state->loss_scale;
    /* The 1e-6 is torch.nn.utils.clip_grad_norm_'s. */
    double clipping = op->clip > 0 ? fmin(1.0, op->clip / (norm + 1e-6)) : 1;
    bool finite_loss = fabs(state->loss_sum) <= FLT_MAX,
         skipped = !(finite_loss && norm <= FLT_MAX);

    state->loss = (float)state->loss_sum;
    state->loss_sum = state->gradient_squares = 0;
    for (int i = 0; i < LOSS_TERMS; i++) {
        state->terms[i] = (float)state->term_sums[i];
        state->term_sums[i] = 0;
    }
    state->gradient_norm = (float)norm;
    state->gradient_factor = skipped ? 0 : (float)(clipping / state->loss_scale);
    state->skipped = skipped;
    state->updates += !skipped;
    if (!skipped) state->loss_total += state->loss;
    state->overflowed = op->dynamic_scale && skipped && finite_loss && state->loss_scale > 1;
    if (!op->dynamic_scale) return;

    if (state->overflowed) state->loss_scale /= 2;
    state->growth_tracker = skipped ? 0 : (state->growth_tracker + 1) % GROWTH_INTERVAL;
    if (!skipped && state->growth_tracker == 0 && state->loss_scale < 4294967296.0F)
        state->loss_scale *= 2;
}
