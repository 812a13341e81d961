#include "trainer/watch.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static void put(Message *record, const char *kind, const Tensor *t, const Distribution *d,
                double scale) {
    message_put_real(record, path_format("norm/%s/%s", kind, t->name).text,
                     sqrt(d->squares) / scale);
    if (d->least > d->greatest) return;
    Buffer text = {0};
    buffer_printf(&text, "%.9g %.9g", d->least / scale, d->greatest / scale);
    for (int bin = 0; bin < HISTOGRAM_BINS; bin++)
        buffer_printf(&text, " %" PRIu64, d->counts[bin]);
    message_put_text(record, path_format("histogram/%s/%s", kind, t->name).text,
                     buffer_bytes(&text));
    buffer_free(&text);
}

bool watch_tensors(const Instance *model, Metrics *metrics, int64_t step, Error *error) {
    const Layout *layout = model->layout;
    const Parameters *p = model->parameters;
    Device *device = p->device;
    Distribution *results = calloc(2 * (size_t)layout->count, sizeof *results);
    if (!results) return FAIL_MEMORY(error);
    for (int64_t i = 0; i < layout->count; i++) {
        const Tensor *t = &layout->tensors[i];
        device->ops->histogram(
            device, &(Histogram){t->count, weights_of(p, t), &model->distributions[2 * i]});
        device->ops->histogram(
            device, &(Histogram){t->count, gradients_of(p, t), &model->distributions[2 * i + 1]});
    }
    StepState state;
    device->ops->download(device, QUEUE_COMPUTE, &state, model->state, sizeof state);
    device->ops->download(device, QUEUE_COMPUTE, results, model->distributions,
                          2 * (size_t)layout->count * sizeof *results);
    const bool ok = device_finish(device, error);
    for (int64_t i = 0; ok && i < layout->count; i++) {
        Message record = metrics_record(metrics, step);
        put(&record, "parameters", &layout->tensors[i], &results[2 * i], 1);
        put(&record, "gradients", &layout->tensors[i], &results[2 * i + 1], state.loss_scale);
        metrics_send(metrics, &record);
    }
    free(results);
    return ok;
}
