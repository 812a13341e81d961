#include "common/run/role_device.h"

DeviceOptions trainer_device(const Config *config) {
    return (DeviceOptions){.device = config->run.device,
                           .precision = config->run.precision,
                           .threads = config->run.threads,
                           .cpu_setting = "run.device=cpu"};
}

DeviceOptions evaluator_device(const Config *config) {
    /* So run.device=cpu alone keeps a run off the GPU. */
    const bool follows =
        strcmp(config->eval.device, "auto") == 0 && strcmp(config->run.device, "cpu") == 0;
    return (DeviceOptions){.device = follows ? "cpu" : config->eval.device,
                           .precision = config->run.precision,
                           .threads = config->run.threads,
                           .any_precision = true,
                           .cpu_setting = "eval.device=cpu"};
}

Workload trainer_workload(const Config *config, BatchSize batch) {
    return (Workload){.optimizer = optimizer_named(config->train.optimizer),
                      .settings = config,
                      .batch = batch,
                      .seq_len = config->data.seq_len,
                      .mask_documents = config->data.mask_documents,
                      .document_token = config->data.document_token,
                      .conversations = config_format_id(config) == FORMAT_CHAT,
                      .ranks = (int)config->run.ranks,
                      .shard_optimizer = config->train.shard_optimizer != 0,
                      .recompute = config->train.recompute == true};
}

Workload evaluator_workload(const Config *config, BatchSize batch) {
    return (Workload){.settings = config,
                      .batch = batch,
                      .seq_len = config->data.seq_len,
                      .score = has_score(config) || config->eval.train_batches > 0,
                      .mask_documents = config->data.mask_documents,
                      .document_token = config->data.document_token,
                      .conversations = config_format_id(config) == FORMAT_CHAT,
                      .embed = config_objective(config)->is_encoder};
}
