#include "common/run/relocate.h"

#include "common/base/list.h"
#include "common/config/keys.h"
#include "common/input/inputs.h"
#include "common/run/plan.h"

#include <stdlib.h>

bool run_around(const char *folder, Path *run) {
    *run = path_absolute(folder);
    if (strstr(run->text, "/..") && !realpath(folder, run->text)) return false;
    /* The run itself, final or best, and a checkpoint or snapshot. */
    for (int depth = 0; depth < 3; depth++, *run = path_parent(run->text)) {
        if (is_run_folder(run->text)) return true;
        if (depth == 0 && !path_exists(path_join(run->text, "config.json").text)) break;
    }
    return false;
}

/* Leaves the two folders that differ: /old/runs/a and /new/runs/a give /old and /new. */
static void drop_common_end(Path *from, Path *to) {
    while (*path_name(from->text) && strcmp(path_name(from->text), path_name(to->text)) == 0) {
        *strrchr(from->text, '/') = '\0';
        *strrchr(to->text, '/') = '\0';
    }
}

static bool is_found(const char *pattern) {
    Buffer paths = {0};
    Error ignored;
    const bool found = paths_expand(pattern, &paths, &ignored);
    buffer_free(&paths);
    return found;
}

static bool follow(char **list, const char *from, const char *to, bool always, Error *error) {
    Buffer moved = {0};
    Path item;
    for (const char *rest = *list; list_next(&rest, &item);) {
        const char *within = *item.text == '/' ? path_within(item.text, from) : NULL;
        const Path there = path_format("%s%s", to, within ? within : "");
        list_append(&moved, within && (always || is_found(there.text)) ? there.text : item.text);
    }
    const bool ok =
        moved.failed ? FAIL_MEMORY(error) : config_set_text(list, buffer_text(&moved), error);
    buffer_free(&moved);
    return ok;
}

bool config_relocate(Config *c, const char *run, Error *error) {
    if (*c->run.dir != '/' || strcmp(c->run.dir, run) == 0)
        return config_set_text(&c->run.dir, run, error);
    Path from = path_format("%s", c->run.dir), to = path_format("%s", run);
    if (strcmp(c->log.name, path_name(from.text)) == 0 &&
        !config_set_text(&c->log.name, path_name(run), error))
        return false;
    drop_common_end(&from, &to);
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++) {
        char **member = (char **)(void *)((char *)c + key->offset);
        /* The checkpoint that a run began from is no longer needed, and may be gone. */
        if ((key->type == KEY_PATH || key->type == KEY_PATHS) &&
            !follow(member, from.text, to.text, member == &c->checkpoint.resume, error))
            return false;
    }
    return config_set_text(&c->run.dir, run, error);
}
