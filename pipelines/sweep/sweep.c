/* From a request to the runs of a sweep. */
#include "pipelines/sweep/sweep.h"

#include "common/base/files.h"
#include "common/base/hash.h"
#include "pipelines/sweep/run_name.h"

#include <stdlib.h>
#include <unistd.h>

static void add_text(Words *words, const char *key, const char *text) {
    SCOPED(buffer_free) Buffer word = {0};
    buffer_printf(&word, "%s=", key);
    yaml_append_quoted(&word, text);
    words_add(words, buffer_text(&word));
    words->failed |= word.failed;
}

static void add_own(const SweepRun *run, Words *words) {
    for (size_t i = 0; i < json_array_size(run->overrides); i++)
        words_add(words, json_string_value(json_array_get(run->overrides, i)));
}

bool sweep_add_overrides(const Sweep *s, const SweepRun *run, const char *folder, Words *words,
                         Error *error) {
    const char *name = s->base.log.name;
    add_own(run, words);
    add_text(words, "run.dir", folder);
    if (!json_object_get(run->settings, "log.name"))
        add_text(words, "log.name",
                 path_format("%.200s%s%s", name, *name ? " " : "", run->name.text).text);
    return !words->failed || FAIL_MEMORY(error);
}

static bool identify(const Sweep *s, SweepRun *run, Error *error) {
    SCOPED(config_free) Config config = {0};
    SCOPED(buffer_free) Buffer text = {0};
    SCOPED(words_free) Words words = {0};
    add_own(run, &words);
    words_add(&words, "run.dir=null");
    config_write(&s->base, &text);
    if (words.failed || text.failed) return FAIL_MEMORY(error);
    if (!config_parse(&config, buffer_bytes(&text), BASE_FILE, error) ||
        !config_override(&config, words.words, words.count, error))
        return false;
    buffer_clear(&text);
    config_write(&config, &text);
    run->identity = hash_bytes(buffer_bytes(&text), 0);
    return buffer_check(&text, error);
}

/* Of the overrides, the base takes only the two that name the sweep. */
static bool read_base(Sweep *s, const Request *request, Error *error) {
    SCOPED(words_free) Words own = {0};
    for (size_t i = 0; i < json_array_size(s->grid.fixed); i++) {
        const Bytes word = bytes_of(json_string_value(json_array_get(s->grid.fixed, i)));
        if (bytes_start_with(word, "run.dir=") || bytes_start_with(word, "log.name="))
            words_add(&own, word.data);
    }
    Request base = *request;
    base.overrides = own.words;
    base.override_count = own.count;
    if (own.failed) return FAIL_MEMORY(error);
    if (!request_read(&base, &s->base, NULL, error)) return false;
    /* The file's run.dir is the plain run's. */
    const char *folder = s->base.run.dir;
    s->folder = path_format("%s%s", folder,
                            config_is_assigned("run.dir", own.words, own.count) ? "" : "-sweep");
    return strcmp(s->base.log.name, path_name(folder)) != 0 ||
           config_set_text(&s->base.log.name, "", error);
}

bool sweep_read_request(Sweep *s, const Request *request, Error *error) {
    if (!grid_parse(&s->grid, request->overrides, request->override_count, error) ||
        !read_base(s, request, error))
        return false;
    if (request->is_recipe)
        buffer_printf(&s->grid.notes, "Using the recipe %s\n", path_short(request->file.text));
    s->runs = calloc(s->grid.points, sizeof *s->runs);
    if (!s->runs) return FAIL_MEMORY(error);
    for (size_t i = 0; i < s->grid.points; i++) {
        SweepRun *run = &s->runs[i];
        *run = (SweepRun){.settings = json_object(), .overrides = json_array(), .state = "waiting"};
        grid_point(&s->grid, i, run->settings, run->overrides);
        run->name = run_name(run->settings);
        if (!identify(s, run, error)) return false;
    }
    return true;
}

void sweep_free(Sweep *s) {
    if (*s->scratch.text) tree_remove(s->scratch.text);
    for (size_t i = 0; s->runs && i < s->grid.points; i++) {
        json_decref(s->runs[i].settings);
        json_decref(s->runs[i].overrides);
    }
    free(s->runs);
    json_decref(s->folders);
    config_free(&s->base);
    grid_free(&s->grid);
    if (s->lock >= 0) close(s->lock);
}
