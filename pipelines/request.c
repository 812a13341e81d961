#include "pipelines/request.h"

#include "common/base/path.h"

bool request_read(const Request *r, Config *config, Error *error) {
    if (!config_load(config, r->file, error) ||
        !config_override(config, r->overrides, r->override_count, error))
        return false;
    const char *name = path_name(r->file), *dot = strrchr(name, '.');
    const Path dir = path_format(
        "runs/%.*s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
    return (*config->run.dir || config_set(config, "run.dir", dir.text, error)) &&
           (*config->log.name ||
            config_set_text(&config->log.name, path_name(config->run.dir), error));
}
