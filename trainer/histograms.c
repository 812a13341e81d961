#include "trainer/histograms.h"

#include "common/base/allocate.h"

#include <inttypes.h>
#include <math.h>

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

/* Each tensor's results are a pair, of which this fills in one. */
static void take(const Model *model, float *(*values)(const Parameters *, const Tensor *),
                 Distribution *to) {
    const Parameters *p = &model->parameters;
    for (const Tensor *t = model->layout.first; t; t = t->next) {
        if (!trains_now(p, t)) continue;
        p->device->ops->histogram(
            p->device, &(Histogram){.count = t->count, .values = values(p, t), .result = to});
        to += 2;
    }
}

void histograms_take_weights(const Model *model) {
    take(model, weights_of, model->histograms);
}

bool histograms_log(const Model *model, Metrics *metrics, int64_t step, Error *error) {
    const Layout *layout = &model->layout;
    const Parameters *p = &model->parameters;
    Device *device = p->device;
    Distribution *results = allocate(2 * (size_t)layout->count, sizeof *results, error);
    if (!results) return false;
    take(model, gradients_of, model->histograms + 1);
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
