#include "common/optim/optimizer.h"

const Optimizer *const optimizers[] = {
    &adamw_optimizer,
    &muon_optimizer,
    NULL,
};

const Optimizer *optimizer_named(const char *name) {
    const Optimizer *const *row = optimizers;
    while (*row && strcmp((*row)->name, name) != 0) row++;
    return *row;
}

Label optimizer_choices(void) {
    Label words = label_format("%s", optimizers[0]->name);
    for (const Optimizer *const *row = optimizers + 1; *row; row++)
        words = label_format("%s %s", words.text, (*row)->name);
    return words;
}

LearningRates optimizer_rates(const Config *config, double lr) {
    const double share = config->train.lr > 0 ? lr / config->train.lr : 1;
    const double own = config->train.embedding_lr;
    return (LearningRates){.adamw = lr,
                           .muon = share * config->train.muon_lr,
                           .embedding = own == AUTO ? lr : share * own};
}

void optimizer_update(const Optimizer *optimizer, const Sharding *sharding, Update update) {
    optimizer->update(update, sharding->held);
}
