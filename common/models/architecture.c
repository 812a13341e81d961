#include "common/models/architecture.h"

#include "common/models/bert/bert.h"
#include "common/models/gpt2/gpt2.h"
#include "common/models/llama/llama.h"

#include "common/objectives/objective.h"

#include <string.h>

const Architecture *const architectures[] = {
    &gpt2_architecture,    &xlm_roberta_architecture,
    &bert_architecture,    &roberta_architecture,
    &llama_architecture,   &qwen2_architecture,
    &qwen3_architecture,   &smollm3_architecture,
    &mistral_architecture, NULL,
};

const Architecture *architecture_of_type(const char *model_type) {
    const Architecture *const *row = architectures;
    while (*row && strcmp((*row)->model_type, model_type) != 0) row++;
    return *row;
}

static const Architecture *first_of_kind(const char *kind) {
    const Architecture *const *row = architectures;
    while (*row && strcmp((*row)->kind, kind) != 0) row++;
    return *row;
}

const Architecture *config_architecture(const Config *config) {
    const Architecture *named = first_of_kind(config->model.kind);
    return named ? named : architectures[0];
}

static const Preset *preset_of(const Architecture *a, const char *name) {
    for (const Preset *preset = a->presets; preset && preset->name; preset++)
        if (strcmp(preset->name, name) == 0) return preset;
    return NULL;
}

const Architecture *architecture_of_preset(const char *name) {
    const Architecture *const *row = architectures;
    while (*row && !preset_of(*row, name)) row++;
    return *row;
}

const Preset *preset_named(const char *name) {
    const Architecture *a = architecture_of_preset(name);
    return a ? preset_of(a, name) : NULL;
}

static bool can_have(const Architecture *a, bool bias, bool qk_norm) {
    return a->defaults.qk_norm == qk_norm &&
           (a->defaults.bias == bias ||
            architecture_stores(a, offsetof(ModelConfig, transformer.bias)));
}

const Architecture *new_architecture(const Config *config) {
    const Architecture *first = config_architecture(config),
                       *named = architecture_of_preset(config->model.preset);
    if (named && strcmp(named->kind, first->kind) == 0) first = named;
    const bool bias = config->model.bias == AUTO ? first->defaults.bias : config->model.bias;
    const bool qk_norm =
        config->model.qk_norm == AUTO ? first->defaults.qk_norm : config->model.qk_norm;
    if (can_have(first, bias, qk_norm)) return first;
    for (const Architecture *const *row = architectures; *row; row++)
        if (strcmp((*row)->kind, first->kind) == 0 && can_have(*row, bias, qk_norm)) return *row;
    return first;
}

bool architecture_stores(const Architecture *a, size_t offset) {
    const ConfigField *field = a->fields;
    while (field->key && field->offset != offset) field++;
    return field->key != NULL;
}

ModelConfig architecture_defaults(const Architecture *a) {
    ModelConfig c = {.architecture = a, .objective = a->objective, .transformer = a->defaults};
    if (a->objective->is_encoder)
        c.pooling =
            (PoolingConfig){.modes = {a->pooling}, .mode_count = 1, .longest = a->defaults.context};
    return c;
}

Label kind_choices(void) {
    Label words = {.text = "auto"};
    for (const Architecture *const *row = architectures; *row; row++)
        if (first_of_kind((*row)->kind) == *row)
            words = label_format("%s %s", words.text, (*row)->kind);
    return words;
}

Label preset_choices(void) {
    Label words = {.text = "none"};
    for (const Architecture *const *row = architectures; *row; row++)
        for (const Preset *preset = (*row)->presets; preset && preset->name; preset++)
            words = label_format("%s %s", words.text, preset->name);
    return words;
}
