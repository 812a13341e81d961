#include "logger/wandb/settings.h"

#include "common/base/environment.h"
#include "common/base/files.h"
#include "common/base/list.h"
#include "common/base/process.h"
#include "common/config/keys.h"
#include "logger/row.h"

#include <errno.h>
#include <strings.h>

#define SETTINGS_FILE "logs/wandb.json"
enum { SETTINGS_VERSION = 1, LONGEST_NAME = 128 };

WandbMode wandb_mode(const Config *config) {
    const char *mode = config->log.wandb, *asked = ENVIRONMENT("WANDB_MODE");
    if (strcmp(mode, "true") == 0 && asked) mode = asked;
    if (strcasecmp(mode, "false") == 0 || strcasecmp(mode, "disabled") == 0) return WANDB_OFF;
    return strcasecmp(mode, "offline") == 0 || strcasecmp(mode, "dryrun") == 0 ? WANDB_OFFLINE
                                                                               : WANDB_ONLINE;
}

static json_t *array_of(const char *list) {
    json_t *array = json_array();
    for (Path item; list_next(&list, &item);)
        json_array_append_new(array, json_valid_text(bytes_of(item.text)));
    return array;
}

static void choose(json_t *settings, const char *name, const char *configured, const char *variable,
                   const char *otherwise) {
    const char *text = *configured ? configured : ENVIRONMENT(variable);
    if (!text && !*json_get_text(settings, name)) text = otherwise;
    if (text) json_object_set_new(settings, name, json_valid_text(bytes_of(text)));
}

static bool check_name(const json_t *settings, const char *name, const char *origin,
                       const char *forbidden, Error *error) {
    const char *text = json_get_text(settings, name);
    return (strlen(text) <= LONGEST_NAME && !strpbrk(text, forbidden)) ||
           FAIL(error, BAD_INPUT, "%s is '%s', but may have at most %d characters, and none of %s",
                origin, text, LONGEST_NAME, forbidden);
}

json_t *wandb_settings(const Run *run, Error *error) {
    const Config *c = run->config;
    Path path = path_join(run->folder, SETTINGS_FILE);
    json_t *s = path_exists(path.text) ? json_read_versioned(path.text, SETTINGS_VERSION, error)
                                       : json_pack("{si}", "version", SETTINGS_VERSION);
    if (!s) return NULL;
    /* log.name is the folder's name unless someone chose another. */
    bool named = strcmp(c->log.name, path_name(c->run.dir)) != 0;
    choose(s, "id", "", "WANDB_RUN_ID", run->id);
    choose(s, "project", c->log.wandb_project, "WANDB_PROJECT", "millrace");
    choose(s, "entity", c->log.wandb_entity, "WANDB_ENTITY", NULL);
    choose(s, "name", named ? c->log.name : "", "WANDB_NAME", c->log.name);
    choose(s, "group", c->log.wandb_group, "WANDB_RUN_GROUP", NULL);
    choose(s, "job_type", "", "WANDB_JOB_TYPE", NULL);
    choose(s, "notes", "", "WANDB_NOTES", NULL);

    if (ENVIRONMENT("WANDB_BASE_URL")) json_object_set_new(s, "own_server", json_true());

    Buffer listed = {0};
    const char *commas = ENVIRONMENT("WANDB_TAGS");
    if (commas) list_from_commas(commas, &listed);
    const char *tags = *c->log.wandb_tags ? c->log.wandb_tags : buffer_text(&listed);
    if (*tags) json_object_set_new(s, "tags", array_of(tags));
    buffer_free(&listed);

    if (check_name(s, "project", "log.wandb_project or WANDB_PROJECT", "/\\#?%:", error) &&
        check_name(s, "id", "WANDB_RUN_ID", ":;,#?/'", error))
        return s;
    json_decref(s);
    return NULL;
}

bool wandb_remember(const Run *run, json_t *settings, Error *error) {
    return json_write_new(path_join(run->folder, SETTINGS_FILE).text, json_incref(settings), error);
}

static json_t *value_of(const Key *key, const Config *config) {
    const void *member = (const char *)config + key->offset;
    if (key_holds_text(key) && !**(char *const *)member) return json_null();
    if (key_holds_list(key) && list_count(*(char *const *)member) > (key->type == KEY_PATHS))
        return array_of(*(char *const *)member);
    if (key_holds_text(key) && key->type != KEY_CHOICE)
        return json_valid_text(bytes_of(*(char *const *)member));
    /* What is left is written as JSON would have it, or is a bare word. */
    Buffer text = {0};
    key_write_value(key, config, &text);
    json_t *value = json_loads(buffer_text(&text), JSON_DECODE_ANY, NULL);
    if (!value) value = json_string(buffer_text(&text));
    buffer_free(&text);
    return value;
}

json_t *wandb_config(const Run *run) {
    json_t *config = json_pack("{s{ssss}}", "millrace", "version", MILLRACE_VERSION, "id", run->id);
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++) {
        int length = (int)strcspn(key->name, ".");
        Path section = path_format("%.*s", length, key->name);
        if (!json_object_get(config, section.text))
            json_object_set_new(config, section.text, json_object());
        json_object_set_new(json_object_get(config, section.text), key->name + length + 1,
                            value_of(key, run->config));
    }
    return config;
}

void wandb_append_config(Buffer *out, const json_t *part) {
    char *text = json_dumps(part, JSON_COMPACT);
    if (text) buffer_printf(out, "%s", text);
    out->failed |= !text;
    free(text);
}

bool wandb_lock(const Run *run, int *lock, Error *error) {
    Path path = path_join(run->folder, "logs/wandb.lock");
    if (!folder_create(path_parent(path.text).text, error)) return false;
    while ((*lock = file_lock(path.text)) < 0) {
        if (errno != EWOULDBLOCK) return FAIL_ERRNO(error, FAILURE, "%s", path_short(path.text));
        if (!run->console || clock_now() >= run->deadline)
            return FAIL(error, BAD_INPUT, "a live process is already sending %s",
                        path_short(run->folder));
        run_sleep(run, 0.5);
    }
    return true;
}
