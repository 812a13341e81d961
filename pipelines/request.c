#include "pipelines/request.h"

#include "pipelines/recipes.h"

bool request_make(Request *r, char *const *operands, int count, Error *error) {
    *r = (Request){.overrides = operands + 1, count - 1};
    if (!recipe_resolve(operands[0], &r->file, error)) return false;
    r->is_recipe = strcmp(operands[0], r->file.text) != 0;
    return true;
}

bool request_read(const Request *r, Config *config, Error *error) {
    if (!config_load(config, r->file.text, error) ||
        !config_override(config, r->overrides, r->override_count, error))
        return false;
    const char *name = path_name(r->file.text), *dot = strrchr(name, '.');
    const Path dir = path_format(
        "runs/%.*s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
    return (*config->run.dir || config_set(config, "run.dir", dir.text, error)) &&
           (*config->log.name ||
            config_set_text(&config->log.name, path_name(config->run.dir), error));
}
