#include "trainer/meter.h"

#include "common/base/process.h"
#include "trainer/schedule.h"

#include <math.h>

void meter_step(Meter *meter, const Role *role, int64_t step, int64_t first_draw,
                const StepState *result) {
    const Config *c = &role->config;
    const int64_t samples = c->train.batch * c->train.accumulate;
    meter->steps++;
    if (step % c->log.every != 0 && step != 1 && step != c->train.steps && !result->skipped) return;

    double now = clock_now(), tokens = (double)meter->steps * (double)(samples * c->data.seq_len);
    Message record = metrics_record(role->metrics, step);
    message_put_integer(&record, "epoch", first_draw / role->plan.samples);
    message_put_real(&record, "train/loss", result->loss);
    message_put_real(&record, "train/perplexity", exp((double)result->loss));
    message_put_real(&record, "train/grad_norm", result->gradient_norm);
    message_put_real(&record, "train/lr", learning_rate(c, step));
    message_put_real(&record, "train/tokens_per_s", tokens / (now - meter->since));
    message_put_real(&record, "train/data_wait", meter->waited / (now - meter->since));
    if (result->loss_scale != 1 || result->overflowed)
        message_put_real(&record, "train/loss_scale", result->loss_scale);
    if (result->skipped) message_put_integer(&record, "train/skipped", 1);
    metrics_send(role->metrics, &record);
    *meter = (Meter){.since = now};
}
