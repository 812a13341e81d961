/* All that decides a model's tensors and its arithmetic, and how a config.json spells that.
 *
 * A ModelConfig is a plain value, whose pointers but one are to static tables. The ConfigField
 * tables need no library; common/checkpoint/config_json.c reads and writes by them. */
#pragma once

#include "common/data/formats/samples.h"
#include "common/nn/pooler.h"
#include "common/nn/transformer.h"

enum { MAX_FFN = 1 << 20, MAX_CONTEXT = 1 << 20, MAX_DENSE = 8 };
/* With no table of positions, a long context costs nothing until it is used. */
enum { MAX_ROPE_CONTEXT = 1 << 30 };

/* Layers that an objective adds for its loss. They are stored in head.safetensors. */
typedef struct {
    TransformerConfig transformer; /* it may have no layers; with no width, there is no head */
    int64_t dense;                 /* linear and GELU layers before the vocabulary */
    bool pooler;
} HeadConfig;

typedef struct ModelConfig {
    const struct Architecture *architecture;
    const struct Objective *objective;
    TransformerConfig transformer;
    HeadConfig head;
    PoolingConfig pooling;
    int64_t trained_seq_len; /* 0 where the model does not record it */

    /* What a run adds for its losses, and no file of the model records. */
    int64_t prompt_tokens[SIDES];      /* at the start of each side, if the pooling skips them */
    bool first_token_loss;             /* loss.input=first_token */
    const struct ModelConfig *teacher; /* borrowed; or NULL */
} ModelConfig;

/* Of an encoder, before any truncation. */
static inline int64_t embedding_width(const ModelConfig *c) {
    return module_input_width(&c->pooling, c->transformer.width, c->pooling.module_count);
}

typedef enum {
    FIELD_SIZE,        /* int64_t, from 1 to `most` */
    FIELD_COUNT,       /* int64_t, from 0 to `most` */
    FIELD_OPTIONAL,    /* int64_t: a size, or 0 for null; only an absent one takes the fallback */
    FIELD_OPTIONAL_ID, /* int64_t: likewise for 1 more than a token's id */
    FIELD_FRACTION,    /* double, from 0 to below 1 */
    FIELD_SWITCH,      /* bool */
    FIELD_NEGATED,     /* bool, of which the file has the opposite */
    FIELD_ACTIVATION,  /* Activation, by transformers' name */
    FIELD_PADDING_ID,  /* int64_t: RoBERTa's positions start one after this id */
    FIELD_POSITIONS,   /* int64_t: the file counts the rows before `first_position` too */
    /* Each of these stands for several keys, which attention_json.h reads. */
    FIELD_ROPE,           /* RopeConfig; the fallback is theta's */
    FIELD_ROPE_LAYERS,    /* `without_rope` */
    FIELD_SLIDING_LAYERS, /* `sliding_window` becomes 0 unless a layer uses it */
    /* These have no member. Under any other value, transformers would compute something else. */
    FIELD_ONLY_SWITCH,
    FIELD_ONLY_WORD,
    FIELD_ONLY_NULL,
} FieldType;

/* One field of a config.json, and its member of ModelConfig. A table of them ends with {0}. */
typedef struct {
    const char *key;
    FieldType type;
    bool kept; /* it is never written, and stays as the model came with it */
    size_t offset;
    double fallback; /* transformers' default, for a field that is absent or null; or UNCHANGED */
    int64_t most;
    const char *word;
} ConfigField;

#define FIELD(type, member) FIELD_##type, .offset = offsetof(ModelConfig, member)
/* The second is for FIELD_SLIDING_LAYERS: the layers that slide are those without RoPE. */
enum { UNCHANGED = -1, WITHOUT_ROPE = -2 };
