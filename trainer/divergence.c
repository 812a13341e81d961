#include "trainer/divergence.h"

#include <math.h>

/* The mean is over about 20 steps. One step's loss is noisier, so it may stray further. */
static const double weight = 0.05, mean_margin = 0.1, step_margin = 0.3;

/* The margin has a floor, for a loss that nears 0. */
static bool exceeds(double loss, double lowest, double margin) {
    return loss > lowest + margin * (fabs(lowest) + 0.5);
}

bool has_diverged(const Divergence *h) {
    return exceeds(h->smoothed, h->lowest, mean_margin);
}

bool divergence_update(Divergence *h, double loss) {
    if (!isfinite(loss)) return false;
    h->smoothed = isnan(h->smoothed) ? loss : h->smoothed + weight * (loss - h->smoothed);
    h->lowest = fmin(h->lowest, h->smoothed);
    return !has_diverged(h) && !exceeds(loss, h->lowest, step_margin);
}
