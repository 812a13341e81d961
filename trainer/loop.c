#include "trainer/loop.h"

#include "common/base/process.h"
#include "trainer/meter.h"
#include "trainer/schedule.h"

enum { MAX_SKIPPED = 10 };

static bool save(Trainer *t, bool resumable, bool evaluated, bool last, Error *error) {
    return (!resumable && !evaluated) ||
           saver_save(t->saver, &(Save){t->progress, resumable, evaluated, last}, error);
}

static int64_t newest_checkpoint(const Trainer *t) {
    return saver_newest(t->saver) > t->resumed ? saver_newest(t->saver) : t->resumed;
}

/* Hands the device the next step. A stop abandons it between micro-batches, since no checkpoint
 * holds a gradient. */
static bool issue_step(Trainer *t, Meter *meter, Error *error) {
    const Config *config = &t->role->config;
    Progress *progress = &t->progress;
    double start = clock_now();
    if (!feed_await(t->feed, error)) return false;
    meter->waited += clock_now() - start;

    for (int64_t i = 0; i < config->train.accumulate; i++) {
        if (i > 0) feed_pump(t->feed);
        if (!stop_check(error)) return false;
        stepper_accumulate(&t->stepper, feed_batch(t->feed, i),
                           progress->draws + i * config->train.batch);
    }
    feed_advance(t->feed);
    progress->step++;
    progress->draws += config->train.batch * config->train.accumulate;
    saver_guard(t->saver);
    stepper_update(&t->stepper, progress->step, learning_rate(config, progress->step));
    trainer_relay_warning(t);
    return true;
}

/* Reads and logs the results up to a step. */
static bool settle(Trainer *t, Meter *meter, int64_t until, Error *error) {
    const Config *config = &t->role->config;
    while (t->settled < until) {
        StepState result;
        const int64_t step = t->settled + 1, unsettled = t->progress.step - t->settled;
        if (!stepper_result(&t->stepper, step, &result, error)) return false;
        t->settled = step;
        meter_step(meter, t->role, step,
                   t->progress.draws - unsettled * config->train.batch * config->train.accumulate,
                   &result);
        t->owed |= result.skipped && step == t->last_due;
        /* An overflow is fp16 finding its scale, and no sign of trouble. */
        t->skipped = result.skipped ? t->skipped + !result.overflowed : 0;
        if (t->skipped == MAX_SKIPPED)
            return FAIL(error, FAILURE,
                        "steps %s to %s had a loss or gradient that is not finite, and changed "
                        "nothing; try a lower train.lr, from a checkpoint before those",
                        label_count(step - MAX_SKIPPED + 1).text, label_count(step).text);
    }
    return true;
}

static bool take_steps(Trainer *t, Meter *meter, Error *error) {
    const Config *config = &t->role->config;
    if (t->resumed < 0 && !save(t, false, step_is_evaluated(config, 0), false, error)) return false;
    meter->since = clock_now();
    while (t->progress.step < config->train.steps) {
        if (!saver_check(t->saver, false, error) || !publisher_check(t->publisher, error) ||
            !issue_step(t, meter, error))
            return false;
        const int64_t step = t->progress.step, every = config->checkpoint.every;
        if (!settle(t, meter, step - 1, error)) return false;
        const bool last = step == config->train.steps,
                   due = t->owed || (every > 0 && step % every == 0);
        if (due) t->last_due = step;
        t->owed = false;
        /* A GPU's results are read a step late, so that it always has work in hand. */
        if ((last || !t->device->discrete) && !settle(t, meter, step, error)) return false;
        if (!save(t, due || last, step_is_evaluated(config, step), last, error)) return false;
    }
    return true;
}

void trainer_say_stopped(const Trainer *t) {
    int64_t step = newest_checkpoint(t);
    metrics_say(t->role->metrics, step,
                "Stopped, with a checkpoint at step %s; run the same command to resume",
                label_count(step).text);
}

bool trainer_loop(Trainer *t, Error *error) {
    Meter meter = {0};
    if (take_steps(t, &meter, error)) return true;
    if (t->skipped == MAX_SKIPPED) return false;

    Error later;
    bool ok = settle(t, &meter, t->progress.step, &later) && saver_check(t->saver, true, &later);
    /* One skipped step may be chance; more suggest weights that nobody would resume from. */
    if (ok && t->progress.step > newest_checkpoint(t) &&
        (t->skipped < 2 || newest_checkpoint(t) < 0))
        ok = save(t, true, false, true, &later);
    if (!ok) *error = later;
    if (error->kind == STOPPED) trainer_say_stopped(t);
    return false;
}
