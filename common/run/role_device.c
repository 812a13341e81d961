#include "common/run/role_device.h"

Compute trainer_compute(const Config *config) {
    return (Compute){.device = config->run.device,
                     .precision = config->run.precision,
                     .threads = config->run.threads,
                     .cpu_setting = "run.device=cpu"};
}

Compute evaluator_compute(const Config *config) {
    /* So run.device=cpu alone keeps a run off the GPU. */
    const bool follows =
        strcmp(config->eval.device, "auto") == 0 && strcmp(config->run.device, "cpu") == 0;
    return (Compute){.device = follows ? "cpu" : config->eval.device,
                     .precision = config->run.precision,
                     .threads = config->run.threads,
                     .any_precision = true,
                     .cpu_setting = "eval.device=cpu"};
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
