#include "common/run/compute.h"
#include <stdlib.h>
#include <string.h>

Device *compute_open(Compute c, Error *error) {
    DeviceRequest request = {c.device,    c.threads == AUTO ? 0 : (int)c.threads,
                             NULL,        precision_named(c.precision),
                             c.unchecked, c.sharers};
    const char *why = "the precisions are auto, fp32, tf32, bf16 and fp16";
    Device *device = request.precision < PRECISIONS ? device_open(&request, &why) : NULL;
    if (device && (c.any_precision || request.precision == PRECISION_AUTO ||
                   request.precision == device->precision))
        return device;
    if (device) why = *device->warning ? device->warning : "a CPU computes in fp32 only";
    error_set(error, BAD_INPUT, "device %s, precision %s: %s", c.device, c.precision, why);
    device_close(device);
    return NULL;
}

int gpu_number(const char *device) {
    const char *colon = strchr(device, ':');
    return colon ? (int)strtol(colon + 1, NULL, 10) : 0;
}

Compute trainer_compute(const Config *config) {
    return (Compute){config->run.device, config->run.precision, config->run.threads};
}

Compute evaluator_compute(const Config *config) {
    return (Compute){config->eval.device, config->run.precision, config->run.threads,
                     .any_precision = true};
}

Purpose trainer_purpose(const Config *config, PairLoad pairs) {
    return (Purpose){config->train.batch, config->data.seq_len,
                     .recompute = config->train.recompute != 0,
                     .muon = strcmp(config->train.optimizer, "muon") == 0, .pairs = pairs};
}

Purpose evaluator_purpose(const Config *config, PairLoad pairs) {
    return (Purpose){.seq_len = config->data.seq_len,
                     .score = has_score(config) || config->eval.train_batches > 0,
                     .generate = config->eval.tokens > 0,
                     .embed = true,
                     .pairs = pairs};
}
