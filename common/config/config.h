/* A pipeline's settings. keys.c defines each one, and docs/configuration.md is made from that. A
 * Config owns its text. A bad key or value is BAD_INPUT, with a message that says what would do. */
#pragma once

#include "common/base/buffer.h"

/* The value of a number whose key was given its word: `auto`, or `all`. */
enum { AUTO = -1, MAX_KEYS = 192 };

/* Of train.batch and train.accumulate. */
enum { USUAL_BATCH = 12, MOST_BATCH = 1 << 20, MOST_ACCUMULATE = 65536 };

/* Text is never NULL, and is empty when not set. Paths are absolute, and lists are as
 * common/base/list.h has them. */
typedef struct Config {
    struct {
        char *dir, *device, *precision, *launcher, *derived;
        int64_t seed, threads, loaders, evaluators, ranks, max_restarts, backoff, hang_timeout;
        int64_t wait_timeout;
    } run;
    struct {
        char *train, *val, *split, *tokenizer, *order, *dtype, *field, *src_column, *trg_column;
        char *encoding, *quoting, *format, *chat_template, *weights;
        char *negative_column, *src_prompt, *trg_prompt;
        int64_t seq_len, skip_bad_rows, version, mask_documents, document_token;
        double holdout, mask_probability[2], temperature;
    } data;
    struct {
        char *kind, *init, *preset, *gelu, *head_init, *pooling;
        int64_t layers, heads, width, ffn, vocab, context, bias, tie_embeddings;
        int64_t kv_heads, head_size, qk_norm;
        int64_t head_layers, head_heads, head_ffn, head_dense, pooler;
        double rope_theta, dropout, attention_dropout, head_dropout;
    } model;
    struct {
        char *targets;
        int64_t rank;
        double alpha, dropout;
    } lora;
    struct {
        char *widths, *input;
        double mlm, cls, koleo, contrastive, scale, margin;
    } loss;
    struct {
        char *objective, *optimizer, *schedule, *warmup_kind, *milestones;
        char *teacher, *teacher_side;
        int64_t steps, batch, accumulate, warmup, decay_steps, step_size, recompute, freeze_steps;
        int64_t teacher_seq_len, shard_optimizer, tokens_per_step, samples_per_step;
        double epochs, lr, min_lr, betas[2], eps, weight_decay, clip, muon_lr, muon_momentum;
        double embedding_lr, warmup_share, warmup_start, decay_share, gamma;
    } train;
    struct {
        char *resume;
        int64_t every, keep, async, snapshot_every, snapshot_resumable, max_shard_size;
    } checkpoint;
    struct {
        char *prompt, *choices, *device, *tasks;
        char *flores, *languages, *split, *margin, *direction, *compare, *augmented;
        int64_t every, initial, batch, batches, train_batches, tokens, answers, top_k, k, patience,
            lag;
        double temperature, top_p, timeout, min_delta;
    } eval;
    struct {
        char *name, *wandb, *wandb_project, *wandb_entity, *wandb_group, *wandb_tags;
        int64_t every, tensorboard, watch;
    } log;
    struct {
        char *trainer, *logger, *loaders, *evaluators, *listen, *key, *known;
        int64_t timeout;
    } net;
} Config;

/* For a thread pool, to which 0 means one for each core. */
static inline int config_threads(const Config *config) {
    return config->run.threads == AUTO ? 0 : (int)config->run.threads;
}

/* Whether processes on other machines can take part. */
static inline bool config_is_networked(const Config *config) {
    return *config->net.trainer || *config->net.loaders || *config->net.evaluators;
}

/* Over all ranks. */
static inline int64_t batches_per_step(const Config *config) {
    return config->train.accumulate * config->run.ranks;
}

/* Whether a key fixes the step's size, so that its split follows from that. */
static inline bool config_fixes_step(const Config *config) {
    return config->train.tokens_per_step > 0 || config->train.samples_per_step > 0;
}

static inline int64_t samples_per_step(const Config *config) {
    if (config->train.samples_per_step > 0) return config->train.samples_per_step;
    return config->train.tokens_per_step > 0 ? config->train.tokens_per_step / config->data.seq_len
                                             : config->train.batch * batches_per_step(config);
}

/* The samples in a batch of evaluation. */
static inline int64_t config_eval_batch(const Config *config) {
    if (config->eval.batch != AUTO) return config->eval.batch;
    return config->train.batch != AUTO ? config->train.batch : USUAL_BATCH;
}

/* The defaults, then the file if there is one. Call config_free even after a failure. */
bool config_load(Config *config, const char *path, Error *error);
/* The same from text; `name` is for messages. */
bool config_parse(Config *config, Bytes text, const char *name, Error *error);
void config_free(Config *config);

/* Applies each "section.key=value". One that a file says in another way, as train.epochs says
 * train.steps, replaces that too. So does an objective the settings of another. */
bool config_override(Config *config, char *const *assignments, int count, Error *error);

/* Whether one of those sets the key of this name. */
bool config_is_assigned(const char *name, char *const *assignments, int count);

/* Sets a key from a scalar, as a pipeline file would. */
bool config_set(Config *config, const char *name, const char *value, Error *error);

/* Sets one of the text members. */
bool config_set_text(char **member, const char *text, Error *error);

/* Every key, as a pipeline file that reads back to the same values. */
void config_write(const Config *config, Buffer *out);
bool config_save(const Config *config, const char *path, Error *error);

/* Adds a line to `notes` for each key that differs, and fails on one that a resume refuses. */
bool config_compare(const Config *old, const Config *new, Buffer *notes, Error *error);

/* Fails, naming it, on the first key that differs and would change the weights. */
bool config_check_same_results(const Config *old, const Config *new, Error *error);

/* The keys that are at auto. */
typedef struct {
    bool is[MAX_KEYS];
} AutoKeys;

AutoKeys config_auto_keys(const Config *config);

/* Counts a key among them, or no longer. */
void auto_keys_set(AutoKeys *keys, const char *name, bool automatic);

/* Lists in run.derived those of them that have since been given a value. */
bool config_note_derived(Config *config, const AutoKeys *keys, Error *error);

/* Whether run.derived lists a key with the value that it has, and puts all such back to auto. */
bool config_is_derived(const Config *config, const char *name);
bool config_reset_derived(Config *config, Error *error);
