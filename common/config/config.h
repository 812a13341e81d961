/* A pipeline's settings. keys.c defines each one; docs/configuration.md is made from that. */
#pragma once

#include "common/base/buffer.h"

#include <stdint.h>

/* The value of a number whose key was given its word: `auto`, or `all`. */
enum { AUTO = -1, MAX_KEYS = 128 };

/* Text is never NULL, and is empty when not set. Paths are absolute, and lists are as
 * common/base/list.h has them. */
typedef struct Config {
    struct {
        char *dir, *device, *precision;
        int64_t seed, threads, loaders, evaluators, ranks, max_restarts;
    } run;
    struct {
        char *train, *val, *tokenizer, *order;
        int64_t seq_len;
    } data;
    struct {
        char *kind, *init, *gelu;
        int64_t layers, heads, width, ffn, vocab, context;
        double dropout, attention_dropout;
    } model;
    struct {
        char *optimizer, *schedule;
        int64_t steps, batch, accumulate, warmup, decay_steps, recompute;
        double lr, min_lr, betas[2], eps, weight_decay, clip;
    } train;
    struct {
        int64_t every, keep, async;
    } checkpoint;
    struct {
        char *prompt, *device;
        int64_t every, batches, tokens;
        double timeout;
    } eval;
    struct {
        char *name, *wandb, *wandb_project, *wandb_entity, *wandb_group, *wandb_tags;
        int64_t every, tensorboard;
    } log;
} Config;

/* The defaults, then the file if there is one. Call config_free even after a failure. */
bool config_load(Config *config, const char *path, Error *error);
void config_free(Config *config);

/* Applies "section.key=value". */
bool config_override(Config *config, const char *assignment, Error *error);

/* Sets one of the text members. */
bool config_set_text(char **member, const char *text, Error *error);

/* Every key, as a pipeline file that reads back to the same values. */
bool config_save(const Config *config, const char *path, Error *error);

/* Adds a line to `notes` for each key that differs, and fails on one that a resume cannot change.
 */
bool config_compare(const Config *old, const Config *new, Buffer *notes, Error *error);
