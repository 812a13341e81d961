#include "trainer/optimizer.h"

#include <math.h>

static void *narrow_at(const Parameters *p, int64_t offset) {
    return p->narrow ? element_at(p->device, p->narrow, offset) : NULL;
}

static void adamw_range(const Instance *model, AdamW op, int64_t first, int64_t end) {
    const Parameters *p = model->parameters;
    if (first == end) return;
    op.count = end - first;
    op.state = model->state;
    op.gradients = p->gradients + first;
    op.weights = p->weights + first;
    op.first_moments = model->first_moments + first;
    op.second_moments = model->second_moments + first;
    op.narrow = narrow_at(p, first);
    p->device->ops->adamw(p->device, &op);
}

static void muon_matrix(const Instance *model, const Config *config, const Tensor *t) {
    const Parameters *p = model->parameters;
    /* torch.optim.Muon's "original" adjustment, for a weight of torch.nn.Linear. */
    const double widening = (double)(t->outputs * t->outputs) / (double)t->count;
    p->device->ops->muon(p->device, &(Muon){
                                        .rows = t->rows,
                                        .columns = t->columns,
                                        .momentum = (float)config->train.muon_momentum,
                                        .lr_factor = sqrt(fmax(1, widening)),
                                        .weight_decay = config->train.weight_decay,
                                        .state = model->state,
                                        .gradients = gradients_of(p, t),
                                        .weights = weights_of(p, t),
                                        .momenta = model->first_moments + t->offset,
                                        .narrow = narrow_at(p, t->offset),
                                        .scratch = model->muon_scratch,
                                    });
}

LearningRates optimizer_rates(const Config *config, double lr) {
    const double share = config->train.lr > 0 ? lr / config->train.lr : 1;
    return (LearningRates){.adamw = lr, .muon = share * config->train.muon_lr};
}

void optimizer_update(const Instance *model, const Config *config) {
    const Layout *layout = model->layout;
    AdamW adamw = {.beta1 = config->train.betas[0],
                   .beta2 = config->train.betas[1],
                   .epsilon = config->train.eps};
    adamw_range(model, adamw, layout->matrices, layout->length);

    adamw.weight_decay = config->train.weight_decay;
    int64_t done = 0;
    for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++) {
        if (!model->muon_scratch || t->outputs == 0) continue;
        adamw_range(model, adamw, done, t->offset);
        muon_matrix(model, config, t);
        done = t->offset + t->count;
    }
    adamw_range(model, adamw, done, layout->matrices);
}
