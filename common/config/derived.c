/* run.derived: which values of a resolved pipeline the user did not set. */
#include "common/base/list.h"
#include "common/config/keys.h"

/* Only a key with words can be auto. Its other values are numbers, words or a device. */
static Label assignment_of(const Key *key, const Config *config) {
    SCOPED(buffer_free) Buffer value = {0};
    if (key->words || key->choices) key_write_value(key, config, &value);
    return label_format("%s=%.64s", key->name, buffer_text(&value));
}

static bool is_auto(const Key *key, const Config *config) {
    const Label assignment = assignment_of(key, config);
    const char *value = assignment.text + strlen(key->name);
    return strcmp(value, "=auto") == 0 || strcmp(value, "=\"auto\"") == 0;
}

AutoKeys config_auto_keys(const Config *config) {
    AutoKeys keys = {0};
    for (size_t i = 0; i < config_key_count; i++) keys.is[i] = is_auto(&config_keys[i], config);
    return keys;
}

void auto_keys_set(AutoKeys *keys, const char *name, bool automatic) {
    keys->is[key_find(name, &(Error){0}) - config_keys] = automatic;
}

bool config_note_derived(Config *config, const AutoKeys *keys, Error *error) {
    SCOPED(buffer_free) Buffer list = {0};
    for (size_t i = 0; i < config_key_count; i++)
        if (keys->is[i] && !is_auto(&config_keys[i], config))
            list_append(&list, assignment_of(&config_keys[i], config).text);
    return buffer_check(&list, error) &&
           config_set_text(&config->run.derived, buffer_text(&list), error);
}

bool config_is_derived(const Config *config, const char *name) {
    Error unknown;
    const Key *key = key_find(name, &unknown);
    return key && (key->words || key->choices) &&
           list_has(config->run.derived, assignment_of(key, config).text);
}

bool config_reset_derived(Config *config, Error *error) {
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++)
        if (config_is_derived(config, key->name) && !key_set(key, config, "auto", error))
            return false;
    return config_set_text(&config->run.derived, "", error);
}
