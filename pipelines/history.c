/* What the run folder already holds, and whether these settings may continue it. */
#include "pipelines/checks.h"

#include "common/base/hash.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/checkpoint/manifest.h"

#include <inttypes.h>
#include <unistd.h>

static bool refuse(const Checks *c, const char *what, Error *error) {
    Error cause = *error;
    return FAIL(error, BAD_INPUT,
                "%s holds %s: %s; choose another run.dir, or set that run aside with --fresh",
                path_short(c->config.run.dir), what, cause.message);
}

/* Neither a run nor --fresh may take over files that merely have our names. */
static bool check_ownership(const char *run, Error *error) {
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

static bool read_earlier(Checks *c, Error *error) {
    const char *run = c->config.run.dir;
    bool ours = path_exists(path_join(run, PLAN_FILE).text);
    Buffer repeated_by_trainer = {0};
    bool ok = (!ours || plan_read(&c->plan, run, error)) &&
              checkpoint_find(run, &c->progress.step, &repeated_by_trainer, error);
    buffer_free(&repeated_by_trainer);
    if (!ok) return false;

    if (c->progress.step >= 0) {
        Path folder = checkpoint_path(run, (CheckpointId){c->progress.step, true});
        c->has_earlier = true;
        return progress_read(folder.text, &c->progress, error) &&
               config_load(&c->earlier, path_join(folder.text, PIPELINE_FILE).text, error) &&
               model_open(&c->base, folder.text, error);
    }
    if (ours) {
        Path pipeline = path_join(run, PIPELINE_FILE);
        c->has_earlier = path_exists(pipeline.text);
        return !c->has_earlier || config_load(&c->earlier, pipeline.text, error);
    }
    return true;
}

/* A run with a checkpoint no longer needs its model.init, but must not be given another. */
static bool read_init(Checks *c, Error *error) {
    const char *init = c->config.model.init;
    const bool resuming = c->progress.step >= 0;
    c->plan.origin.init = resuming ? c->progress.origin.init : 0;
    if (!*init || (c->plan.origin.init != 0 && !path_exists(init))) return true;

    Model model;
    bool ok = model_open_checked(&model, init, error) || FAIL_WITHIN(error, "model.init");
    if (ok) c->plan.origin.init = hash_fingerprint(&model.files[MODEL_WEIGHTS]);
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
    return check_ownership(c->config.run.dir, error) && (c->fresh || read_earlier(c, error)) &&
           read_init(c, error);
}

bool check_resume(Checks *c, Error *error) {
    Config *config = &c->config;
    const bool resuming = c->progress.step >= 0;
    if (config->train.decay_steps == AUTO)
        config->train.decay_steps = resuming ? c->earlier.train.decay_steps : config->train.steps;
    if (config->train.min_lr == AUTO) config->train.min_lr = config->train.lr / 10;
    if (config->train.min_lr > config->train.lr && strcmp(config->train.schedule, "constant") != 0)
        buffer_printf(
            &c->notes,
            "warning: train.min_lr=%g is above train.lr=%g, so the learning rate will rise\n",
            config->train.min_lr, config->train.lr);

    if (config->train.decay_steps <= config->train.warmup &&
        config->train.steps > config->train.warmup &&
        strcmp(config->train.schedule, "constant") != 0)
        buffer_printf(&c->notes,
                      "warning: train.decay_steps=%" PRId64
                      " ends within the warm-up, after which the learning rate will drop straight "
                      "to train.min_lr\n",
                      config->train.decay_steps);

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
