#include "logger/run_stats.h"

#include "common/base/number.h"
#include "common/base/text.h"
#include "logger/record_keys.h"

#include <math.h>

/* Data is the bottleneck when it takes this share of a stretch of this many seconds. */
static const double short_share = 0.2, stretch = 20;
enum { MOST_LOADERS = 256 };

Tally tally_start(const Config *config) {
    const Score none = {NAN, NAN};
    return (Tally){.config = config,
                   .loaders = config->run.loaders,
                   .loss = NAN,
                   .losses = {.loss = NAN, .lowest = NAN, .highest = NAN},
                   .tokens_per_s = NAN,
                   .steps_per_s = NAN,
                   .validation = none,
                   .heldout_xsim = none,
                   .xsim = none};
}

static void smooth(double *average, double value, double weight) {
    if (isfinite(value))
        *average = isnan(*average) ? value : *average + weight * (value - *average);
}

/* A moving average lags behind a loss that falls, so this is the end of a line through the recent
 * losses, fitted with the same weights. It stays within the range of all of them. */
static double fit_loss(Trend *t, double step, double loss, double weight) {
    if (!isfinite(t->loss) || !isfinite(t->covariance))
        *t = (Trend){.step = step, .loss = loss, .lowest = t->lowest, .highest = t->highest};
    const double across = step - t->step, up = loss - t->loss;
    t->step += weight * across;
    t->loss += weight * up;
    t->variance = (1 - weight) * (t->variance + weight * across * across);
    t->covariance = (1 - weight) * (t->covariance + weight * across * up);
    t->lowest = fmin(t->lowest, loss);
    t->highest = fmax(t->highest, loss);
    const double slope = t->variance > 0 ? t->covariance / t->variance : 0;
    return fmax(t->lowest, fmin(t->highest, t->loss + slope * (step - t->step)));
}

static double steps_per_second(const Config *config, const json_t *row) {
    double given = json_get_real(row, "train/steps_per_s");
    double step_tokens = (double)draws_per_step(config) * (double)config->data.seq_len;
    return isnan(given) ? json_get_real(row, "train/tokens_per_s") / step_tokens : given;
}

static void judge_data(Tally *t) {
    double share = fmin(1, t->recent.waited / t->recent.seconds);
    if (t->recent.loaders > 0) t->loaders = t->recent.loaders;
    const int64_t loaders = t->loaders;
    /* The loaders supply 1 - share of what the trainer could take. */
    int64_t needed = (int64_t)fmin(MOST_LOADERS, ceil((double)loaders / fmax(1 - share, 0.125)));
    t->shortage = share >= short_share && needed > loaders ? (Shortage){share, loaders, needed}
                                                           : (Shortage){0};
    memset(&t->recent, 0, sizeof t->recent);
}

static void add_training(Tally *t, const json_t *row) {
    const int64_t step = json_get_integer(row, "step"), attempt = json_get_integer(row, "attempt");
    const double loss = json_get_real(row, "train/loss"), pace = steps_per_second(t->config, row),
                 rate = json_get_real(row, "train/tokens_per_s"),
                 wait = fmax(0, json_get_real(row, "train/data_wait"));

    /* Over about 50 steps however often they are logged, and fewer while the run is young. */
    double steps = fmax(1, (double)step - (double)t->step), age = (double)step + 1;
    double weight = fmax(1 - exp(-steps / 50), fmin(1, 4 * steps / age));
    double slow_weight = fmax(weight / 4, fmin(1, 2 * steps / age));
    if (isfinite(loss)) t->loss = fit_loss(&t->losses, (double)step, loss, weight);
    smooth(&t->tokens_per_s, rate, slow_weight);
    smooth(&t->steps_per_s, pace, slow_weight);

    /* An attempt's first record includes the wait for its loaders to start. */
    if (attempt == t->attempt && pace > 0) {
        t->recent.seconds += steps / pace;
        t->recent.waited += wait * steps / pace;
    }
    if (t->recent.seconds >= stretch) judge_data(t);
    t->step = step;
    t->attempt = attempt;
    if (step <= t->furthest) return;

    double fresh = (double)(step - t->furthest);
    t->furthest = step;
    t->skipped += json_get_integer(row, "train/skipped") != 0;
    if (isfinite(loss)) {
        t->loss_sum += loss * fresh;
        t->loss_steps += fresh;
    }
    if (pace > 0) {
        t->seconds += fresh / pace;
        t->tokens += fmax(0, rate) * fresh / pace;
        t->waited += wait * fresh / pace;
    }
}

static void add_score(Score *score, const json_t *row, const char *key) {
    double value = json_get_real(row, key);
    if (isnan(value)) return;
    score->last = value;
    score->last_step = json_get_integer(row, "step");
    if (value >= score->best) return;
    score->best = value;
    score->best_step = score->last_step;
}

/* Where an attempt does not say whether it follows a crash, the last words of the one before do. */
static void follow_trainer(Tally *t, const json_t *row) {
    static const char *const last_words[] = {"Done: ", "Stopped, ", "Already trained "};
    const int64_t attempt = json_get_integer(row, "attempt");
    const json_t *told = json_object_get(row, "plan/restart");
    if (attempt > t->trainer.attempt &&
        (told || json_object_get(row, "plan/steps") || json_object_get(row, "train/loss"))) {
        t->trainer.restarted =
            told ? json_measure(told) > 0 : t->trainer.attempt > 0 && !t->trainer.ended;
        t->trainer.attempt = attempt;
        t->trainer.ended = false;
        t->restarts += t->trainer.restarted;
    }
    for (size_t i = 0; i < LENGTH(last_words); i++)
        t->trainer.ended |= key_starts_with(json_get_text(row, "message"), last_words[i]);
}

void tally_add(Tally *t, const json_t *row) {
    if (row_is_from(row, "trainer")) follow_trainer(t, row);
    if (json_object_get(row, "train/loss")) {
        add_training(t, row);
        return;
    }
    add_score(&t->validation, row, "val/loss");
    add_score(&t->heldout_xsim, row, "val/xsim");
    add_score(&t->xsim, row, "xsim/average");
    int64_t instance = json_get_integer(row, "instance");
    if (json_object_get(row, "loader/batches") && instance >= t->recent.loaders &&
        instance < MOST_LOADERS)
        t->recent.loaders = instance + 1;
}

double tally_mean_loss(const Tally *t) {
    return t->loss_steps > 0 ? t->loss_sum / t->loss_steps : NAN;
}

double tally_seconds_left(const Tally *t) {
    return ((double)t->config->train.steps - (double)t->step) / t->steps_per_s;
}

static void summarize_score(const Score *score, const char *name, int digits, const char *unit,
                            Buffer *out) {
    if (isnan(score->last)) return;
    buffer_printf(out, "  %s %.*f%s at step %s", name, digits, score->last, unit,
                  label_count(score->last_step).text);
    if (score->best_step == score->last_step)
        buffer_printf(out, ", the lowest\n");
    else
        buffer_printf(out, "; lowest %.*f%s at step %s\n", digits, score->best, unit,
                      label_count(score->best_step).text);
}

void tally_summarize(const Tally *t, Buffer *out) {
    buffer_printf(out, "Summary: %s of %s steps", label_count(t->step).text,
                  label_count(t->config->train.steps).text);
    if (t->seconds > 0)
        buffer_printf(out, " in %s, at %s tokens/s, with %.0f%% spent waiting for data",
                      label_duration(t->seconds).text,
                      label_count(llround(t->tokens / t->seconds)).text,
                      100 * t->waited / t->seconds);
    buffer_printf(out, "\n");
    if (t->loss_steps > 0)
        buffer_printf(out, "  train/loss %.4f smoothed, and %.4f over the whole run\n", t->loss,
                      tally_mean_loss(t));
    summarize_score(&t->validation, "val/loss", 4, "", out);
    summarize_score(&t->heldout_xsim, "val/xsim", 2, "%", out);
    summarize_score(&t->xsim, "xsim/average", 2, "%", out);
    if (t->skipped > 0 || t->restarts > 0)
        buffer_printf(out, "  skipped steps: %s; restarts of the trainer: %s\n",
                      label_count(t->skipped).text, label_count(t->restarts).text);
}

void shortage_describe(const Shortage *shortage, const char *run_folder, Buffer *out) {
    buffer_printf(out,
                  "Data is the bottleneck: the trainer waits for it %.0f%% of the time. "
                  "To add loaders: millrace scale ",
                  100 * shortage->share);
    text_append_shell_word(out, run_folder);
    buffer_printf(out, " %lld", (long long)shortage->needed);
}
