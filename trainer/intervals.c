#include "trainer/intervals.h"

#include "common/run/eval_tasks.h"

static bool every(int64_t period, int64_t step) {
    return period > 0 && step % period == 0;
}

int64_t draws_after(const Cadence *c, int64_t step) {
    return c->draws + (step - c->step) * draws_per_step(c->config);
}

bool step_takes_last_sample(const Cadence *c, int64_t step) {
    return step > 0 && draws_after(c, step) / c->samples > draws_after(c, step - 1) / c->samples;
}

bool step_ends_epoch(const Cadence *c, int64_t step) {
    return c->config->train.epochs > 0 && step_takes_last_sample(c, step);
}

bool step_is_evaluated(const Cadence *c, int64_t step) {
    return tasks_awaited(c->config) != 0 &&
           (step == 0 || step == c->config->train.steps || every(c->config->eval.every, step) ||
            step_ends_epoch(c, step));
}

bool step_is_checkpoint(const Cadence *c, int64_t step) {
    return every(c->config->checkpoint.every, step) || step_ends_epoch(c, step);
}

bool step_is_snapshot(const Cadence *c, int64_t step) {
    return step > 0 && every(c->config->checkpoint.snapshot_every, step);
}

int64_t step_judged_at(const Cadence *c, int64_t step) {
    const Config *config = c->config;
    const int64_t lag = config->eval.lag != AUTO ? config->eval.lag
                        : config->eval.every > 0 ? config->eval.every
                                                 : (c->samples - 1) / draws_per_step(config) + 1;
    return config->eval.patience > 0 && step >= lag && step_is_evaluated(c, step - lag) ? step - lag
                                                                                        : -1;
}
