#include "trainer/intervals.h"

#include "common/run/eval_tasks.h"

static bool every(int64_t period, int64_t step) {
    return period > 0 && step % period == 0;
}

int64_t samples_after(const Intervals *in, int64_t step) {
    return in->start_samples + (step - in->start_step) * samples_per_step(in->config);
}

bool step_takes_last_sample(const Intervals *in, int64_t step) {
    return step > 0 &&
           samples_after(in, step) / in->samples > samples_after(in, step - 1) / in->samples;
}

bool step_ends_epoch(const Intervals *in, int64_t step) {
    return in->config->train.epochs > 0 && step_takes_last_sample(in, step);
}

bool step_is_evaluated(const Intervals *in, int64_t step) {
    const Config *config = in->config;
    if (!tasks_awaited(config)) return false;
    if (step == 0) return config->eval.initial;
    return step == config->train.steps || every(config->eval.every, step) ||
           step_ends_epoch(in, step);
}

bool step_is_checkpoint(const Intervals *in, int64_t step) {
    return every(in->config->checkpoint.every, step) || step_ends_epoch(in, step);
}

bool step_is_snapshot(const Intervals *in, int64_t step) {
    return step > 0 && every(in->config->checkpoint.snapshot_every, step);
}

int64_t early_stop_step(const Intervals *in, int64_t step) {
    const Config *config = in->config;
    const int64_t lag = config->eval.lag != AUTO ? config->eval.lag
                        : config->eval.every > 0 ? config->eval.every
                                                 : (in->samples - 1) / samples_per_step(config) + 1;
    return config->eval.patience > 0 && step >= lag && step_is_evaluated(in, step - lag)
               ? step - lag
               : -1;
}
