#include "common/run/compute.h"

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
