#include "trainer/loop.h"

#include "common/base/process.h"
#include "common/run/lr_schedule.h"
#include "trainer/divergence.h"
#include "trainer/train_metrics.h"
#include "trainer/watch.h"

#include <math.h>

enum { MAX_SKIPPED = 10 };

static bool save(Trainer *t, Save what, Error *error) {
    what.progress = t->progress;
    if (what.resumable) t->saved = t->progress.step;
    /* No later step will speak for the last weights, so the one that made them must. */
    what.good = what.last && t->healthy;
    if (what.good) archive_mark_good(t->archive, t->progress.step);
    return !(what.resumable || what.evaluated || what.snapshot) ||
           saver_save(t->saver, &what, error);
}

static int64_t newest_checkpoint(const Trainer *t) {
    return saver_newest(t->saver) > t->resumed ? saver_newest(t->saver) : t->resumed;
}

static Samples batch_at(const Trainer *t, int64_t index) {
    return samples_of(feed_batch(t->feed, index), t->role->config.train.batch);
}

/* Each rank takes train.accumulate micro-batches in a row. Returns the first rank's order. */
static Order deal(Trainer *t) {
    const Config *config = &t->role->config;
    const int64_t step = t->progress.step + 1, each = config->train.accumulate;
    Order order = {step, .lr = learning_rate(config, step)};
    for (int64_t i = 0; config_is_mexma(config) && i < batches_per_step(config); i++) {
        const Samples samples = batch_at(t, i);
        count_pairs(&samples, &order.counts);
    }
    for (int rank = 1; rank < config->run.ranks; rank++) {
        order.first_draw = t->progress.draws + rank * each * config->train.batch;
        team_send_order(t->team, rank, &order);
        for (int64_t i = 0; i < each; i++)
            team_send_batch(t->team, rank, feed_batch(t->feed, rank * each + i));
    }
    order.first_draw = t->progress.draws;
    return order;
}

/* Until a step is made, the folder goes on describing the training that it holds. */
static bool begin_record(const Trainer *t, Error *error) {
    const Role *role = t->role;
    return archive_extend(t->archive, error) &&
           (t->resumed < 0 ||
            config_save(&role->config, path_join(role->folder, PIPELINE_FILE).text, error));
}

/* Hands the device the next step. A lone trainer abandons it between micro-batches when asked to
 * stop, since no checkpoint holds a gradient. */
static bool issue_step(Trainer *t, Meter *meter, Error *error) {
    const Config *config = &t->role->config;
    Progress *progress = &t->progress;
    double start = clock_now();
    if (!feed_await(t->feed, error)) return false;
    meter->waited += clock_now() - start;
    team_listen(t->team);
    if (!stop_check(error)) return false;

    const Order order = deal(t);
    for (int64_t i = 0; i < config->train.accumulate; i++) {
        if (i > 0) feed_pump(t->feed);
        if (config->run.ranks == 1 && !stop_check(error)) return false;
        const Samples samples = batch_at(t, i);
        worker_accumulate(&t->worker, &order, i, &samples);
    }
    const int64_t step = order.step, watch = config->log.watch;
    if (watch > 0 && step % watch == 0 &&
        !watch_tensors(&t->worker.model, t->role->metrics, step, error))
        return false;
    if (progress->step == t->cadence.step && !begin_record(t, error)) return false;
    feed_advance(t->feed);
    progress->step = step;
    progress->draws += draws_per_step(config);
    meter->tokens[step % STEPS_IN_FLIGHT] = config_is_mexma(config)
                                                ? order.counts.tokens
                                                : draws_per_step(config) * config->data.seq_len;
    saver_guard(t->saver);
    stepper_update(&t->worker.stepper, step, order.lr);
    trainer_relay_warning(t);
    return true;
}

static Path way_back(const Trainer *t) {
    const int64_t good = archive_good(t->archive);
    return good < 0 ? path_format("try a lower train.lr, with --fresh")
                    : path_format("to go back, run with --fresh, checkpoint.resume=step-%lld and a "
                                  "lower train.lr",
                                  (long long)good);
}

/* Reads and logs the results up to a step. */
static bool settle(Trainer *t, Meter *meter, int64_t until, Error *error) {
    while (t->settled < until) {
        StepState result;
        const int64_t step = t->settled + 1;
        if (!stepper_result(&t->worker.stepper, step, &result, error)) return false;
        t->settled = step;
        meter_step(meter, step, &result, &t->progress);
        t->healthy = health_add(&t->progress.health, result.skipped ? NAN : result.loss);
        if (t->healthy && step - 1 == t->saved) archive_mark_good(t->archive, t->saved);
        t->owed |= result.skipped && step == t->last_due;
        /* An overflow is fp16 finding its scale, and no sign of trouble. */
        t->skipped = result.skipped ? t->skipped + !result.overflowed : 0;
        if (t->skipped == MAX_SKIPPED)
            return FAIL(error, FAILURE,
                        "steps %s to %s had a loss or gradient that is not finite, and changed "
                        "nothing; %s",
                        label_count(step - MAX_SKIPPED + 1).text, label_count(step).text,
                        way_back(t).text);
    }
    return true;
}

/* Early stopping acts on each score a fixed number of steps later, and waits for it if it must. So
 * where a run stops does not depend on how fast the evaluator is. */
static bool stop_early(Trainer *t, Meter *meter, bool *stopped, Error *error) {
    const int64_t step = t->progress.step, judged = step_judged_at(&t->cadence, step);
    const int64_t patience = t->role->config.eval.patience;
    if (judged < 0) return true;
    if (!saver_check(t->saver, true, error) || !publisher_drain(t->publisher, judged, error))
        return false;
    *stopped = archive_stalled(t->archive, judged) >= patience;
    if (!*stopped) return true;

    if (!settle(t, meter, step, error) ||
        !save(t, (Save){.resumable = newest_checkpoint(t) < step, .last = true}, error))
        return false;
    archive_demand_score(t->archive, step);
    metrics_say(t->role->metrics, step,
                "Stopping early at step %s: no better score in the %s evaluation%s up to step %s",
                label_count(step).text, label_count(patience).text, patience == 1 ? "" : "s",
                label_count(judged).text);
    return true;
}

static bool take_step(Trainer *t, Meter *meter, Error *error) {
    const Cadence *cadence = &t->cadence;
    if (!saver_check(t->saver, false, error) || !publisher_check(t->publisher, error) ||
        !hasher_check(t->hasher, error) || !issue_step(t, meter, error))
        return false;
    const int64_t step = t->progress.step;
    if (!settle(t, meter, step - 1, error)) return false;
    const bool last = step == t->role->config.train.steps,
               due = t->owed || step_is_checkpoint(cadence, step);
    if (due) t->last_due = step;
    t->owed = false;
    /* A GPU's results are read a step late, so that it always has work in hand. A checkpoint needs
     * its step on record. */
    const bool wanted_now =
        due || last || !t->worker.device->discrete || step_is_snapshot(cadence, step);
    const Save what = {.resumable = due || last,
                       .evaluated = step_is_evaluated(cadence, step),
                       .snapshot = step_is_snapshot(cadence, step),
                       .last = last};
    return (!wanted_now || settle(t, meter, step, error)) && save(t, what, error) &&
           (!what.evaluated || last || publisher_await_room(t->publisher, step, error));
}

static bool take_steps(Trainer *t, Meter *meter, Error *error) {
    if (t->resumed < 0 && !save(t, (Save){.evaluated = step_is_evaluated(&t->cadence, 0)}, error))
        return false;
    meter_start(meter);
    for (bool stopped = false; !stopped && t->progress.step < t->role->config.train.steps;)
        if (!stop_early(t, meter, &stopped, error) || (!stopped && !take_step(t, meter, error)))
            return false;
    const Health *health = &t->progress.health;
    if (health_is_poor(health))
        metrics_say(t->role->metrics, t->progress.step,
                    "warning: train/loss has risen from %.3g to %.3g; %s", health->lowest,
                    health->smoothed, way_back(t).text);
    return hasher_check(t->hasher, error);
}

void trainer_say_stopped(const Trainer *t) {
    const int64_t step = t->saver ? newest_checkpoint(t) : t->progress.step;
    metrics_say(t->role->metrics, step,
                "Stopped, with a checkpoint at step %s; run the same command%s to resume",
                label_count(step).text, t->role->plan.fresh ? " without --fresh" : "");
}

bool trainer_loop(Trainer *t, Error *error) {
    Meter meter = {t->role, &t->cadence};
    if (!t->worker.device) return true;
    if (take_steps(t, &meter, error)) return true;
    if (t->skipped == MAX_SKIPPED) return false;

    Error later;
    bool ok = settle(t, &meter, t->progress.step, &later) && saver_check(t->saver, true, &later);
    /* One skipped step may be chance; more suggest weights that nobody would resume from. */
    if (ok && t->progress.step > newest_checkpoint(t) &&
        (t->skipped < 2 || newest_checkpoint(t) < 0))
        ok = save(t, (Save){.resumable = true, .last = true}, &later);
    if (!(ok && archive_prune(t->archive, &later))) *error = later;
    if (error->kind == STOPPED) trainer_say_stopped(t);
    return false;
}
