#include "pipelines/request.h"

#include "common/run/plan.h"
#include "common/run/relocate.h"
#include "pipelines/recipes.h"

bool request_make(Request *r, char *const *operands, int count, Error *error) {
    *r = (Request){.overrides = operands + 1, count - 1};
    if (!recipe_resolve(operands[0], &r->file, error)) return false;
    r->is_recipe = strcmp(operands[0], r->file.text) != 0;
    return true;
}

/* A run's own file stands for the run that it lies in, and for what the user set in it. */
static bool read_as_stored(const Request *r, Config *config, Error *error) {
    Path run;
    const bool own = strcmp(path_name(r->file.text), PIPELINE_FILE) == 0 &&
                     run_around(path_parent(r->file.text).text, &run);
    /* Version 0.1.0 did not list what it had derived. */
    if (own && !*config->run.derived) {
        if (config->train.decay_steps == config->train.steps) config->train.decay_steps = AUTO;
        if (config->train.min_lr == config->train.lr / 10) config->train.min_lr = AUTO;
    }
    return config_reset_derived(config, error) &&
           (!own || config_relocate(config, run.text, error));
}

bool request_read(const Request *r, Config *config, Error *error) {
    if (!config_load(config, r->file.text, error) || !read_as_stored(r, config, error) ||
        !config_override(config, r->overrides, r->override_count, error))
        return false;
    const char *name = path_name(r->file.text), *dot = strrchr(name, '.');
    const Path dir = path_format(
        "runs/%.*s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
    return (*config->run.dir || config_set(config, "run.dir", dir.text, error)) &&
           (*config->log.name ||
            config_set_text(&config->log.name, path_name(config->run.dir), error));
}
