/* A whole configuration as text, and how two differ. */
#include "common/base/files.h"
#include "common/config/keys.h"

void config_write(const Config *config, Buffer *out) {
    const char *previous = "";
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++) {
        size_t section = strcspn(key->name, ".");
        if (strncmp(previous, key->name, section + 1) != 0)
            buffer_printf(out, "%.*s:\n", (int)section, key->name);
        buffer_printf(out, "  %s: ", key->name + section + 1);
        key_write_value(key, config, out);
        buffer_printf(out, "\n");
        previous = key->name;
    }
}

bool config_save(const Config *config, const char *path, Error *error) {
    Buffer text = {0};
    config_write(config, &text);
    bool ok = text.failed ? FAIL_MEMORY(error) : file_replace(path, buffer_bytes(&text), error);
    buffer_free(&text);
    return ok;
}

bool key_check_same(const Key *key, const Config *there, const Config *here, Error *error) {
    Buffer was = {0}, is = {0};
    key_write_value(key, there, &was);
    key_write_value(key, here, &is);
    const bool same = bytes_same(buffer_bytes(&was), buffer_bytes(&is)) ||
                      FAIL(error, BAD_INPUT, "%s is %s there, and %s here", key->name,
                           buffer_text(&was), buffer_text(&is));
    buffer_free(&was);
    buffer_free(&is);
    return same;
}

bool config_compare(const Config *old, const Config *new, Buffer *notes, Error *error) {
    Buffer before = {0}, after = {0};
    bool ok = true;
    for (const Key *key = config_keys; ok && key < config_keys + config_key_count; key++) {
        buffer_clear(&before);
        buffer_clear(&after);
        key_write_value(key, old, &before);
        key_write_value(key, new, &after);
        const char *was = buffer_text(&before), *is = buffer_text(&after);
        if (strcmp(was, is) == 0 || key->offset == offsetof(Config, run.derived)) continue;
        if (key->change == CHANGE_REFUSED)
            ok = key_check_same(key, old, new, error);
        else if (key->change == CHANGE_WARNS)
            buffer_printf(notes, "warning: %s changes from %s to %s, which changes the results\n",
                          key->name, was, is);
        else
            buffer_printf(notes, "%s changes from %s to %s\n", key->name, was, is);
    }
    buffer_free(&before);
    buffer_free(&after);
    return ok;
}

bool config_check_same_results(const Config *old, const Config *new, Error *error) {
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++)
        if (key->change != CHANGE_FREE && !key_check_same(key, old, new, error)) return false;
    return true;
}
