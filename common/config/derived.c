/* run.derived: which values of a resolved pipeline the user did not set. */
#include "common/base/list.h"
#include "common/config/keys.h"

static Path assignment_of(const Key *key, const Config *config) {
    Buffer value = {0};
    key_write_value(key, config, &value);
    const Path assignment = path_format("%s=%s", key->name, buffer_text(&value));
    buffer_free(&value);
    return assignment;
}

static bool is_auto(const Key *key, const Config *config) {
    const Path assignment = assignment_of(key, config);
    return key->words && (path_ends_with(assignment.text, "=auto") ||
                          path_ends_with(assignment.text, "=\"auto\""));
}

AutoKeys config_auto_keys(const Config *config) {
    AutoKeys keys = {0};
    for (size_t i = 0; i < config_key_count; i++) keys.is[i] = is_auto(&config_keys[i], config);
    return keys;
}

bool config_note_derived(Config *config, const AutoKeys *keys, Error *error) {
    Buffer list = {0};
    for (size_t i = 0; i < config_key_count; i++)
        if (keys->is[i] && !is_auto(&config_keys[i], config))
            list_append(&list, assignment_of(&config_keys[i], config).text);
    const bool ok = list.failed ? FAIL_MEMORY(error)
                                : config_set_text(&config->run.derived, buffer_text(&list), error);
    buffer_free(&list);
    return ok;
}

bool config_is_derived(const Config *config, const char *name) {
    Error unknown;
    const Key *key = key_find(name, &unknown);
    return key && list_has(config->run.derived, assignment_of(key, config).text);
}

bool config_reset_derived(Config *config, Error *error) {
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->words && config_is_derived(config, key->name) &&
            !key_set(key, config, "auto", error))
            return false;
    return config_set_text(&config->run.derived, "", error);
}
