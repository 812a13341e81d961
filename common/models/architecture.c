#include "common/models/architecture.h"

#include "common/models/bert/bert.h"
#include "common/models/gpt2/gpt2.h"

#include <string.h>

const Architecture *const architectures[] = {
    &gpt2_architecture,
    &xlm_roberta_architecture,
    &bert_architecture,
    NULL,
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

const Preset *architecture_preset(const Architecture *a, const char *name) {
    for (const Preset *preset = a->presets; preset && preset->name; preset++)
        if (strcmp(preset->name, name) == 0) return preset;
    return NULL;
}

bool architecture_stores(const Architecture *a, size_t offset) {
    const ConfigField *field = a->fields;
    while (field->key && field->offset != offset) field++;
    return field->key != NULL;
}

ModelConfig architecture_defaults(const Architecture *a) {
    return (ModelConfig){.architecture = a, .objective = a->objective, .transformer = a->defaults};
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
