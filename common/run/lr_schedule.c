#include "common/run/lr_schedule.h"

#include "common/base/list.h"
#include "common/base/number.h"

#include <math.h>

/* A schedule gives the rate `t` steps after the warm-up. As in PyTorch, nanoGPT and llm.c, at 0 it
 * is still at its peak. */

static double span_of(const Config *c) {
    return (double)(c->train.decay_steps - c->train.warmup);
}

static double progress(double t, double span) {
    return span > 0 ? fmin(1, t / span) : 1;
}

/* A share of the way from min_lr up to lr. */
static double between(const Config *c, double share) {
    return c->train.min_lr + (c->train.lr - c->train.min_lr) * share;
}

static double decayed(const Config *c, double times) {
    return c->train.lr * pow(c->train.gamma == AUTO ? 0.1 : c->train.gamma, times);
}

static double cosine(const Config *c, double t) {
    const double p = progress(t, span_of(c)), share = (1 + cos(M_PI * p)) / 2;
    /* Near the end of a very long span, that sum rounds to 0. */
    return between(c, share > 0 ? share : pow(sin(M_PI * (1 - p) / 2), 2));
}

static double linear(const Config *c, double t) {
    return between(c, 1 - progress(t, span_of(c)));
}

static double stable_then_linear(const Config *c, double t) {
    const double decay =
        fmin(round(c->train.decay_share * (double)c->train.decay_steps), span_of(c));
    const double stable = span_of(c) - decay;
    return t < stable ? c->train.lr : between(c, 1 - progress(t - stable, decay));
}

static double stepped(const Config *c, double t) {
    return decayed(c, floor(t / (double)c->train.step_size));
}

static double at_milestones(const Config *c, double t) {
    const char *list = c->train.milestones;
    double passed = 0;
    int64_t milestone;
    for (Path item; list_next(&list, &item);)
        passed += text_to_integer(item.text, &milestone) && (double)milestone <= t;
    return decayed(c, passed);
}

static double exponential(const Config *c, double t) {
    if (c->train.gamma != AUTO) return decayed(c, t);
    const double share = progress(t, span_of(c));
    return pow(c->train.lr, 1 - share) * pow(c->train.min_lr, share);
}

static const struct {
    const char *name;
    double (*rate)(const Config *config, double t);
} schedules[] = {{"cosine", cosine}, {"linear", linear},           {"wsd", stable_then_linear},
                 {"step", stepped},  {"multistep", at_milestones}, {"exponential", exponential}};

static double warm_up(const Config *c, int64_t step) {
    const double lr = c->train.lr, start = c->train.warmup_start, steps = (double)c->train.warmup;
    if (strcmp(c->train.warmup_kind, "constant") == 0) return start == AUTO ? lr / 3 : lr * start;
    return start == AUTO ? lr * (double)step / steps
                         : lr * (start + (1 - start) * (double)(step - 1) / steps);
}

double learning_rate(const Config *config, int64_t step) {
    if (step <= config->train.warmup) return warm_up(config, step);
    for (size_t i = 0; i < LENGTH(schedules); i++)
        if (strcmp(config->train.schedule, schedules[i].name) == 0)
            return schedules[i].rate(config, (double)(step - 1 - config->train.warmup));
    return config->train.lr;
}
