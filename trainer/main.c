/* The trainer: pulls batches, steps, saves, and ends once its last weights have been scored. */
#include "common/base/process.h"
#include "trainer/meter.h"
#include "trainer/schedule.h"
#include "trainer/step.h"
#include "trainer/trainer.h"

enum { MAX_SKIPPED = 10 };

static bool save(Trainer *t, bool resumable, bool evaluated, bool last, Error *error) {
    if (!resumable && !evaluated) return true;
    if (resumable) t->saved = t->progress.step;
    return saver_save(t->saver, &(Save){t->progress, resumable, evaluated, last}, error);
}

/* A stop abandons the step between micro-batches, since no checkpoint holds a gradient. */
static bool take_step(Trainer *t, Meter *meter, StepState *result, Error *error) {
    const Config *config = &t->role->config;
    Progress *progress = &t->progress;
    double lr = learning_rate(config, progress->step + 1), start = clock_now();
    if (!feed_await(t->feed, error)) return false;
    meter->waited += clock_now() - start;

    for (int64_t i = 0; i < config->train.accumulate; i++) {
        if (i > 0) feed_pump(t->feed);
        if (!stop_check(error) ||
            !step_accumulate(&t->model, config, feed_batch(t->feed, i),
                             progress->draws + i * config->train.batch, error))
            return false;
    }
    feed_advance(t->feed);
    if (!step_update(&t->model, config, lr, result, error)) return false;

    progress->step++;
    progress->draws += config->train.batch * config->train.accumulate;
    progress->updates = result->updates;
    progress->loss_scale = result->loss_scale;
    meter_step(meter, t->role, progress, lr, result);
    return true;
}

static bool take_steps(Trainer *t, Error *error) {
    const Config *config = &t->role->config;
    if (t->saved < 0 && !save(t, false, step_is_evaluated(config, 0), false, error)) return false;
    Meter meter = {.since = clock_now()};
    for (bool due = false; t->progress.step < config->train.steps;) {
        StepState result;
        if (!saver_check(t->saver, false, error) || !publisher_check(t->publisher, error) ||
            !take_step(t, &meter, &result, error))
            return false;
        int64_t step = t->progress.step;
        t->skipped = result.skipped ? t->skipped + 1 : 0;
        if (t->skipped == MAX_SKIPPED)
            return FAIL(error, FAILURE,
                        "steps %s to %s had a loss or gradient that is not finite, and changed "
                        "nothing; try a lower train.lr",
                        label_count(step - MAX_SKIPPED + 1).text, label_count(step).text);

        /* Weights that give NaN must not push the good checkpoints out, so it waits for a good
         * step. */
        due |= config->checkpoint.every > 0 && step % config->checkpoint.every == 0;
        bool last = step == config->train.steps, resumable = last || (due && !result.skipped);
        due &= !resumable;
        if (!save(t, resumable, step_is_evaluated(config, step), last, error)) return false;
    }
    return true;
}

/* Keeps the steps since the last checkpoint when the run is stopped, or fails. */
static bool rescue(Trainer *t, Error *error) {
    Error later;
    /* One skipped step may be chance; more suggest weights that nobody would resume from. */
    bool unsaved = t->progress.step > t->saved && (t->skipped < 2 || t->saved < 0);
    if (!saver_check(t->saver, true, &later) || !save(t, unsaved, false, true, &later))
        *error = later;
    if (error->kind == STOPPED)
        metrics_say(t->role->metrics, t->saved,
                    "Stopped, with a checkpoint at step %s; run the same command to resume",
                    label_count(t->saved).text);
    return false;
}

static bool finish(Trainer *t, Error *error) {
    const Role *role = t->role;
    bool scored = publisher_drain(t->publisher, role->config.eval.timeout, error);
    Path final = path_join(role->folder, "final");
    if (!scored && error->kind == STOPPED) {
        link_remove(final.text);
        return rescue(t, error);
    }
    if (!link_replace(final.text, checkpoint_name((CheckpointId){t->saved, true}).text, error))
        return false;
    if (scored)
        metrics_say(role->metrics, t->saved, "Done: the model is in %s", path_short(final.text));
    return scored;
}

static bool train(Role *role, Error *error) {
    Trainer trainer;

    bool ok = trainer_open(&trainer, role, error);
    if (ok && !take_steps(&trainer, error))
        ok = trainer.skipped < MAX_SKIPPED && rescue(&trainer, error);
    ok = ok && finish(&trainer, error);
    trainer_close(&trainer);
    return ok;
}

int main(int argc, char **argv) {
    return role_main("trainer", train, argc, argv);
}
