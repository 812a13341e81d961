#include "trainer/schedule.h"

#include <math.h>

/* A schedule gives the share of the way from min_lr up to lr, at a progress from 0 to 1. */
static double cosine(double progress) {
    return (1 + cos(M_PI * progress)) / 2;
}

static const struct {
    const char *name;
    double (*share)(double progress);
} schedules[] = {{"cosine", cosine}};

double learning_rate(const Config *config, int64_t step) {
    const double lr = config->train.lr, min_lr = config->train.min_lr;
    const int64_t warmup = config->train.warmup, span = config->train.decay_steps - warmup;
    if (step <= warmup) return lr * (double)step / (double)warmup;
    /* As in PyTorch, nanoGPT and llm.c, the first step after warm-up is still at the peak. */
    double progress = span > 0 ? fmin(1, (double)(step - 1 - warmup) / (double)span) : 1;
    for (size_t i = 0; i < LENGTH(schedules); i++)
        if (strcmp(config->train.schedule, schedules[i].name) == 0)
            return min_lr + (lr - min_lr) * schedules[i].share(progress);
    return lr;
}
