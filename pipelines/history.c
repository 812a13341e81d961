/* What the run folder already holds, and whether these settings may continue it. */
#include "pipelines/checks.h"

#include "common/base/process.h"
#include "common/base/random.h"
#include "common/checkpoint/manifest.h"
#include "common/hub/id.h"

#include <inttypes.h>
#include <unistd.h>

static bool refuse(const Checks *c, const char *what, Error *error) {
    Error cause = *error;
    if (*c->imported.text)
        return FAIL(error, BAD_INPUT, "checkpoint.resume: %s holds %s: %s",
                    path_short(c->imported.text), what, cause.message);
    return FAIL(error, BAD_INPUT,
                "%s holds %s: %s; choose another run.dir, or set that run aside with --fresh",
                path_short(c->config.run.dir), what, cause.message);
}

bool check_ownership(const char *run, Error *error) {
    Buffer checkpoints = {0};
    bool ok = checkpoint_list(run, &checkpoints, error);
    const CheckpointId *ids = (const void *)checkpoints.data;
    bool ours =
        path_exists(path_join(run, PLAN_FILE).text) ||
        (ids && path_exists(path_join(checkpoint_path(run, ids[0]).text, MANIFEST_FILE).text));
    buffer_free(&checkpoints);
    if (!ok || ours) return ok;
    static const char *const taken[] = {PIPELINE_FILE, "metrics.jsonl", "checkpoints",      "final",
                                        "best",        SETUP_FOLDER,    "model.safetensors"};
    for (size_t i = 0; i < LENGTH(taken); i++)
        if (path_exists(path_join(run, taken[i]).text))
            return FAIL(error, BAD_INPUT,
                        "%s holds a '%s' that is not from a Millrace run; choose another run.dir",
                        path_short(run), taken[i]);
    return true;
}

static bool read_checkpoint(Checks *c, const char *folder, Error *error) {
    c->has_earlier = true;
    /* A checkpoint that names no split has the one by position. */
    return progress_read(folder, &c->progress, error) &&
           config_load(&c->earlier, path_join(folder, PIPELINE_FILE).text, error) &&
           (strcmp(c->earlier.data.split, "auto") != 0 ||
            config_set_text(&c->earlier.data.split, "position", error)) &&
           model_open_whole(&c->base, folder, error);
}

static bool settle_split(Checks *c, Error *error) {
    char **split = &c->config.data.split;
    if (strcmp(*split, "auto") == 0)
        return config_set_text(split, is_resume(c) ? c->earlier.data.split : "content", error);
    return is_resume(c) || strcmp(*split, "content") == 0 ||
           FAIL(error, BAD_INPUT,
                "data.split=position would train on what is held out; set it to auto");
}

static bool read_earlier(Checks *c, Error *error) {
    const char *run = c->config.run.dir;
    bool ours = path_exists(path_join(run, PLAN_FILE).text);
    Buffer repeated_by_trainer = {0};
    bool ok = (!ours || plan_read(&c->plan, run, error)) &&
              checkpoint_find(run, &c->progress.step, &repeated_by_trainer, error);
    buffer_free(&repeated_by_trainer);
    if (!ok) return false;
    if (c->plan.guest)
        return FAIL(error, BAD_INPUT,
                    "%s is a logger's, for a trainer elsewhere; choose another run.dir",
                    path_short(run));

    if (is_resume(c))
        return read_checkpoint(c, checkpoint_path(run, (CheckpointId){c->progress.step, true}).text,
                               error);
    if (ours) {
        Path pipeline = path_join(run, PIPELINE_FILE);
        c->has_earlier = path_exists(pipeline.text);
        return !c->has_earlier || config_load(&c->earlier, pipeline.text, error);
    }
    return true;
}

/* checkpoint.resume acts once: the run that it began goes on from its own checkpoints. */
static bool resumed_before(const Checks *c) {
    Config earlier;
    Error ignored;
    Buffer checkpoints = {0};
    const char *run = c->config.run.dir;
    const bool before = config_load(&earlier, path_join(run, PIPELINE_FILE).text, &ignored) &&
                        strcmp(earlier.checkpoint.resume, c->config.checkpoint.resume) == 0 &&
                        checkpoint_list(run, &checkpoints, &ignored) && checkpoints.size > 0;
    buffer_free(&checkpoints);
    config_free(&earlier);
    return before;
}

static bool take_if_there(Checks *c, const char *run, const char *name) {
    const Path places[] = {path_format("%s/checkpoints/%s", run, name),
                           path_format("%s/" SNAPSHOT_FOLDER "/%s", run, name)};
    for (size_t i = 0; !*c->imported.text && i < LENGTH(places); i++)
        if (path_is_folder(places[i].text)) c->imported = places[i];
    return *c->imported.text != '\0';
}

/* A bare name is one of this run's, or failing that, of the runs that it has set aside. */
static void find_named(Checks *c) {
    const char *named = c->config.checkpoint.resume, *run = c->config.run.dir;
    if (path_is_folder(named)) c->imported = path_format("%s", named);
    if (strchr(path_short(named), '/') || take_if_there(c, run, path_name(named))) return;
    int older = 0;
    while (path_is_folder(path_format("%s.old-%d", run, older + 1).text)) older++;
    while (older > 0 &&
           !take_if_there(c, path_format("%s.old-%d", run, older).text, path_name(named)))
        older--;
    if (older > 0)
        buffer_printf(&c->notes, "note: checkpoint.resume is %s\n", path_short(c->imported.text));
}

static bool read_named(Checks *c, Error *error) {
    const char *named = c->config.checkpoint.resume;
    find_named(c);
    const char *folder = c->imported.text;
    if (!*folder)
        return FAIL(error, BAD_INPUT, "checkpoint.resume: %s: no such checkpoint",
                    path_short(named));
    if (!path_exists(path_join(folder, PROGRESS_FILE).text))
        return FAIL(error, BAD_INPUT,
                    "checkpoint.resume: %s holds no optimizer state; to start from its weights, "
                    "set model.init",
                    path_short(folder));
    c->fresh = true;
    return (manifest_verify(folder, NULL, error) && read_checkpoint(c, folder, error)) ||
           FAIL_WITHIN(error, "checkpoint.resume");
}

/* Whether setting the earlier run aside would take a model along. */
static bool lies_in_run(const char *folder, const char *run) {
    Path model, root;
    if (!realpath(folder, model.text) || !realpath(run, root.text)) return false;
    const Path parent = path_parent(model.text);
    return strcmp(parent.text, path_join(root.text, "checkpoints").text) == 0 ||
           strcmp(parent.text, path_join(root.text, SNAPSHOT_FOLDER).text) == 0;
}

/* A run with a checkpoint no longer needs its model.init, but must not be given another. */
static bool read_init(Checks *c, Error *error) {
    const char *init = c->config.model.init;
    const bool resuming = is_resume(c);
    c->plan.origin.init = resuming ? c->progress.origin.init : 0;
    c->plan.init.text[0] = '\0';
    /* Nor is a model on the hub asked for again, since it may have moved on there. */
    const bool other_id =
        names_hub_model(init) && (!resuming || strcmp(init, c->earlier.model.init) != 0);
    if (!*init || (c->plan.origin.init != 0 && !path_exists(init) && !other_id)) return true;
    if (c->fresh && !resuming && lies_in_run(init, c->config.run.dir))
        return FAIL(error, BAD_INPUT,
                    "model.init lies in the run that --fresh would move; choose another run.dir");

    Model model;
    bool ok = (model_open_named(&model, init, error) &&
               model_fingerprint(&model, &c->plan.origin.init, error)) ||
              FAIL_WITHIN(error, "model.init");
    c->plan.init = model.folder;
    if (ok && !resuming)
        c->base = model;
    else
        model_close(&model);
    if (!ok || !resuming || c->plan.origin.init == c->progress.origin.init) return ok;
    error_set(error, BAD_INPUT, "it did not start from model.init=%s", path_short(init));
    return refuse(c, "a different model", error);
}

bool check_history(Checks *c, Error *error) {
    c->progress.step = -1;
    c->plan.id = label_hash(random_at((uint64_t)(clock_wall() * 1e6), (uint64_t)getpid()));
    if (path_exists(c->config.run.dir) && !path_is_folder(c->config.run.dir))
        return FAIL(error, BAD_INPUT, "run.dir: %s is not a folder", path_short(c->config.run.dir));
    if (!check_ownership(c->config.run.dir, error)) return false;
    const bool named = *c->config.checkpoint.resume && (c->fresh || !resumed_before(c));
    return (named ? read_named(c, error) : c->fresh || read_earlier(c, error)) &&
           settle_split(c, error) && read_init(c, error);
}

bool check_resume(Checks *c, Error *error) {
    const Config *config = &c->config;
    const bool resuming = is_resume(c);
    Buffer changes = {0};
    bool ok = !c->has_earlier ||
              config_compare(&c->earlier, config, resuming ? &c->notes : &changes, error) ||
              refuse(c, "a different model or run", error);
    buffer_free(&changes);
    if (!ok || !resuming) return ok;
    if (c->plan.origin.data != c->progress.origin.data) {
        error_set(error, BAD_INPUT, "%s is not what it was trained on",
                  path_short(config->data.train));
        return refuse(c, "a run on other data", error);
    }
    if (config->train.steps >= c->progress.step) return true;
    error_set(error, BAD_INPUT, "it is at step %" PRId64 ", past train.steps=%" PRId64,
              c->progress.step, config->train.steps);
    return refuse(c, "a longer run", error);
}
