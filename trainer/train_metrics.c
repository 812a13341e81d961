#include "trainer/train_metrics.h"

#include "common/base/process.h"
#include "common/run/lr_schedule.h"

#include <math.h>

void train_metrics_start(TrainMetrics *m, const Role *role, const Intervals *intervals,
                         Waits *waits) {
    *m = (TrainMetrics){.role = role, .intervals = intervals, .waits = waits};
    m->record = m->epoch = (Window){.since = clock_now()};
}

static Message record_of(const TrainMetrics *m, int64_t step) {
    Message record = metrics_record(m->role->metrics, step);
    message_put_integer(&record, "epoch",
                        samples_after(m->intervals, step - 1) / m->intervals->samples);
    return record;
}

/* The ranks keep in step, so the slowest is the one that waited least for the others. */
static void put_waits(const TrainMetrics *m, Message *record, double seconds) {
    const Waits *waits = m->waits;
    const int64_t ranks = m->role->config.run.ranks;
    double for_data = 0, for_ranks = 0, elapsed = 0, least = INFINITY;
    int64_t slowest = 0;
    for (int64_t rank = 0; rank < ranks; rank++) {
        for_data = fmax(for_data, waits[rank].for_data);
        for_ranks += waits[rank].for_ranks;
        elapsed += waits[rank].elapsed;
        const double waited = waits[rank].for_ranks + waits[rank].host_for_ranks;
        if (waited < least) slowest = rank;
        least = fmin(least, waited);
    }
    message_put_real(record, "train/data_wait", fmin(for_data / seconds, 1));
    /* A GPU's last two steps are read together, with no report between them. */
    if (ranks == 1 || elapsed == 0) return;
    message_put_real(record, "train/rank_wait", fmin(for_ranks / elapsed, 1));
    message_put_integer(record, "train/slowest_rank", slowest);
}

static void log_step(TrainMetrics *m, int64_t step, const StepState *result, int64_t tokens) {
    const Config *c = &m->role->config;
    const double now = clock_now(), seconds = now - m->record.since;
    Message record = record_of(m, step);
    message_put_real(&record, "train/loss", result->loss);
    const Objective *objective = config_objective(c);
    if (objective->perplexity)
        message_put_real(&record, "train/perplexity", exp((double)result->loss));
    for (int t = 0; t < LOSS_TERMS; t++) {
        const char *name = objective_term_name(objective, c, t);
        if (name) message_put_real(&record, label_format("train/%s", name).text, result->terms[t]);
    }
    message_put_real(&record, "train/grad_norm", result->gradient_norm);
    message_put_real(&record, "train/lr", learning_rate(c, step));
    if (tokens >= 0) message_put_integer(&record, "train/tokens", tokens);
    message_put_real(&record, "train/tokens_per_s", (double)m->record.tokens / seconds);
    message_put_real(&record, "train/steps_per_s", (double)m->record.steps / seconds);
    put_waits(m, &record, seconds);
    message_put_integer(&record, "memory/rss_bytes", memory_resident());
    if (result->loss_scale != 1 || result->overflowed)
        message_put_real(&record, "train/loss_scale", result->loss_scale);
    if (result->skipped) message_put_integer(&record, "train/skipped", 1);
    metrics_send(m->role->metrics, &record);
    m->record = (Window){.since = now};
    memset(m->waits, 0, (size_t)c->run.ranks * sizeof *m->waits);
}

static void log_epoch(TrainMetrics *m, int64_t step, const StepState *result,
                      const EpochStart *start) {
    const double now = clock_now();
    const double loss =
        (result->loss_total - start->loss_total) / (double)(result->updates - start->updates);
    Message record = record_of(m, step);
    message_put_real(&record, "epoch/loss", loss);
    if (config_objective(&m->role->config)->perplexity)
        message_put_real(&record, "epoch/perplexity", exp(loss));
    message_put_real(&record, "epoch/tokens_per_s",
                     (double)m->epoch.tokens / (now - m->epoch.since));
    metrics_send(m->role->metrics, &record);
}

void train_metrics_step(TrainMetrics *m, int64_t step, const StepState *result,
                        Progress *progress) {
    const Config *c = &m->role->config;
    m->record.steps++;
    if (progress->tokens >= 0) progress->tokens += m->tokens[step % STEPS_IN_FLIGHT];
    m->record.tokens += m->tokens[step % STEPS_IN_FLIGHT];
    m->epoch.tokens += m->tokens[step % STEPS_IN_FLIGHT];
    /* Where early stopping may act, the step may be the last. */
    if (step % c->log.every == 0 || step == 1 || step == c->train.steps || result->skipped ||
        early_stop_step(m->intervals, step) >= 0)
        log_step(m, step, result, progress->tokens);
    if (step_ends_epoch(m->intervals, step)) log_epoch(m, step, result, &progress->epoch);
    if (!step_takes_last_sample(m->intervals, step)) return;
    m->epoch = (Window){.since = clock_now()};
    progress->epoch = (EpochStart){.loss_total = result->loss_total, .updates = result->updates};
}
