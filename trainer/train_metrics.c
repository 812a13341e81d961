#include "trainer/train_metrics.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/run/lr_schedule.h"

#include <inttypes.h>
#include <math.h>

void train_metrics_start(TrainMetrics *m, const Role *role, const Intervals *intervals) {
    *m = (TrainMetrics){.role = role, .intervals = intervals};
    m->record = m->epoch = (Window){.since = clock_now()};
}

static Message record_of(const TrainMetrics *m, int64_t step) {
    Message record = metrics_record(m->role->metrics, step);
    message_put_integer(&record, "epoch",
                        samples_after(m->intervals, step - 1) / m->intervals->samples);
    return record;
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
    message_put_real(&record, "train/data_wait", m->waited / seconds);
    message_put_integer(&record, "memory/rss_bytes", memory_resident());
    if (result->loss_scale != 1 || result->overflowed)
        message_put_real(&record, "train/loss_scale", result->loss_scale);
    if (result->skipped) message_put_integer(&record, "train/skipped", 1);
    metrics_send(m->role->metrics, &record);
    m->record = (Window){.since = now};
    m->waited = 0;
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

static void put_histogram(Message *record, const char *kind, const Tensor *t, const Distribution *d,
                          double scale) {
    message_put_real(record, label_format("norm/%s/%s", kind, t->name).text,
                     sqrt(d->squares) / scale);
    if (d->least > d->greatest) return;
    SCOPED(buffer_free) Buffer text = {0};
    buffer_printf(&text, "%.9g %.9g", d->least / scale, d->greatest / scale);
    for (int bin = 0; bin < HISTOGRAM_BINS; bin++)
        buffer_printf(&text, " %" PRIu64, d->counts[bin]);
    message_put_text(record, label_format("histogram/%s/%s", kind, t->name).text,
                     buffer_bytes(&text));
}

bool log_histograms(const Model *model, Metrics *metrics, int64_t step, Error *error) {
    const Layout *layout = &model->layout;
    const Parameters *p = &model->parameters;
    Device *device = p->device;
    Distribution *results = allocate(2 * (size_t)layout->count, sizeof *results, error);
    if (!results) return false;
    Distribution *to = model->histograms;
    for (const Tensor *t = layout->first; t; t = t->next) {
        if (!trains_now(p, t)) continue;
        device->ops->histogram(
            device, &(Histogram){.count = t->count, .values = weights_of(p, t), .result = to++});
        device->ops->histogram(
            device, &(Histogram){.count = t->count, .values = gradients_of(p, t), .result = to++});
    }
    StepState state;
    device->ops->download(device, QUEUE_COMPUTE, &state, model->state, sizeof state);
    device->ops->download(device, QUEUE_COMPUTE, results, model->histograms,
                          2 * (size_t)layout->count * sizeof *results);
    const bool ok = device_finish(device, error);
    const Distribution *next = results;
    for (const Tensor *t = layout->first; ok && t; t = t->next) {
        if (!trains_now(p, t)) continue;
        Message record = metrics_record(metrics, step);
        put_histogram(&record, "parameters", t, next++, 1);
        put_histogram(&record, "gradients", t, next++, state.loss_scale);
        metrics_send(metrics, &record);
    }
    free(results);
    return ok;
}
