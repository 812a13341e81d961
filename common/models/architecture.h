/* The table of architectures. Each is a configuration of the one transformer, with the names that
 * transformers gives its tensors and the fields of its config.json.
 *
 * To add one, make a folder here that defines an Architecture, and list it in architecture.c. Its
 * kind and presets become choices of model.kind and model.preset. Rows are static, and need no
 * library. Code outside this folder and common/objectives/ never names one, which lint checks. */
#pragma once

#include "common/base/number.h"
#include "common/config/config.h"
#include "common/models/model_config.h"

/* A published size. A list of them ends with {0}. */
typedef struct {
    const char *name;
    int64_t layers, heads, width, context, vocab;
    /* Each is 0 where it is the architecture's default. */
    int64_t ffn, kv_heads, head_size;
    double rope_theta;
    bool untied;
} Preset;

typedef struct Architecture {
    const char *model_type, *class_name; /* as config.json has them */
    const char *base_prefix; /* a prefix that the names in a checkpoint may have or lack */
    const char *kind;        /* its model.kind. Several may share one: see new_architecture */
    const char *title;       /* for messages */
    const struct Objective *objective; /* what it is trained with */
    const ConfigField *fields;
    /* Or NULL. transformers 5 puts it in the place of any other tokenizer that such a model has. */
    const char *tokenizer_class;
    const Preset *presets; /* or NULL */
    PoolingMode pooling;   /* as an encoder whose files declare none */
    /* A new model, but for its sizes. A context of 0 follows data.seq_len. */
    TransformerConfig defaults;
} Architecture;

/* Ended by NULL. The first is what a run trains unless it says otherwise. */
extern const Architecture *const architectures[];

/* The first of model.kind, or under auto the first of all. */
const Architecture *config_architecture(const Config *config);

/* Of a model that is trained from scratch: that of model.preset, or else the first of model.kind,
 * that can have model.bias and model.qk_norm. If none can, it is the first. */
const Architecture *new_architecture(const Config *config);

/* Each is NULL for an unknown name. */
const Architecture *architecture_of_type(const char *model_type);
const Architecture *architecture_of_preset(const char *name);
const Preset *preset_named(const char *name);

/* Whether its config.json can record this member of ModelConfig. */
bool architecture_stores(const Architecture *architecture, size_t offset);

/* Its defaults under its own objective, with no sizes and no head yet. */
ModelConfig architecture_defaults(const Architecture *architecture);

/* The choices of model.kind and model.preset, between spaces. */
Label kind_choices(void);
Label preset_choices(void);
