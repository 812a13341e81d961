#include "common/run/compute.h"

#include "kernels/device.h"

Device *compute_open(const char *name, int64_t threads, Error *error) {
    const char *why = "";
    Device *device = device_open(
        &(DeviceRequest){.name = name, .threads = threads == AUTO ? 0 : (int)threads}, &why);
    if (!device) error_set(error, BAD_INPUT, "device '%s': %s", name, why);
    return device;
}

Purpose trainer_purpose(const Config *config) {
    return (Purpose){.train_sequences = config->train.batch, .seq_len = config->data.seq_len};
}

Purpose evaluator_purpose(const Config *config) {
    int64_t seq_len = config->data.seq_len;
    return (Purpose){.score_sequences = *config->data.val ? score_sequences(seq_len) : 0,
                     .seq_len = seq_len,
                     .generate = config->eval.tokens > 0};
}
