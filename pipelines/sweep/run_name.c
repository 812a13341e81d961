#include "pipelines/sweep/run_name.h"

#include "common/base/hash.h"

#include <ctype.h>
#include <stdlib.h>

/* In bytes. A file's name may have 255, and a run that is set aside adds to its own. */
enum { LONGEST_VALUE = 32, LONGEST_NAME = 160 };

static void append_hash(Buffer *out, Bytes text) {
    buffer_printf(out, "-%.8s", label_hash(hash_bytes(text, 0)).text);
}

/* The end of a long value is kept, since that is where paths differ. Capitals count as a loss, for
 * file systems that ignore case. */
static void append_value(Buffer *out, const json_t *value) {
    SCOPED(buffer_free) Buffer text = {0}, plain = {0};
    setting_append(&text, value);
    bool gap = false, lossy = false;
    for (const char *c = buffer_text(&text); *c; c++) {
        const bool kept = isascii(*c) && (isalnum((unsigned char)*c) || strchr("._+-", *c));
        if (kept) buffer_printf(&plain, "%s%c", gap && plain.size > 0 ? "_" : "", *c);
        gap = !kept;
        lossy |= !kept || isupper((unsigned char)*c);
    }
    const size_t cut = plain.size > LONGEST_VALUE ? plain.size - LONGEST_VALUE : 0;
    buffer_printf(out, "%s", buffer_text(&plain) + cut);
    const bool numbers = json_is_number(json_array_get(value, 0));
    if (cut > 0 || (lossy && !numbers)) append_hash(out, buffer_bytes(&text));
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

Label run_name(const json_t *settings) {
    const char *keys[MAX_KEYS];
    size_t count = 0;
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++)
        if (json_object_get(settings, key->name)) keys[count++] = key->name;
    qsort((void *)keys, count, sizeof *keys, by_text);
    SCOPED(buffer_free) Buffer name = {0}, hash = {0};
    for (size_t i = 0; i < count; i++) {
        buffer_printf(&name, "%s%s=", i > 0 ? "," : "", keys[i]);
        append_value(&name, json_object_get(settings, keys[i]));
    }
    if (name.size > LONGEST_NAME) append_hash(&hash, buffer_bytes(&name));
    return label_format("%.*s%s", LONGEST_NAME, buffer_text(&name), buffer_text(&hash));
}

void run_describe(json_t *settings, Buffer *out) {
    const char *key, *separator = "";
    const json_t *value;
    json_object_foreach (settings, key, value) {
        buffer_printf(out, "%s%s=", separator, key);
        setting_append(out, value);
        separator = " ";
    }
}
