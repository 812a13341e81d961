#include "trainer/trainer.h"

#include "common/base/environment.h"
#include "common/run/lr_schedule.h"
#include "common/run/role_device.h"
#include "kernels/plain.h"
#include "trainer/reproducibility.h"

#include <math.h>

/* `expected` is their fingerprint, or 0 for any. */
static bool load_weights(Trainer *t, const char *folder, uint64_t expected, Error *error) {
    Model source;
    uint64_t found = 0;
    bool ok = model_open(&source, folder, error) &&
              model_read_weights(&source, &t->worker.model, error) &&
              (!expected || model_fingerprint(&source, &found, error));
    if (ok && found != expected)
        ok = FAIL(error, BAD_INPUT, "%s has changed since the run began", path_short(folder));
    model_close(&source);
    return ok;
}

static bool resume(Trainer *t, Error *error) {
    Path folder = checkpoint_path(t->role->folder, (CheckpointId){t->resumed, true});
    TensorSet file = {0};
    TensorArray moments[MOMENTS];
    moment_arrays(&t->worker.model, moments);
    bool ok = load_weights(t, folder.text, 0, error) &&
              tensor_set_open(&file, path_join(folder.text, OPTIMIZER_FILE).text, error);
    for (int i = 0; ok && i < MOMENTS; i++)
        ok = safetensors_read(&file, t->worker.model.layout, PARTS, &moments[i], error);
    tensor_set_free(&file);
    return ok;
}

/* model.init then replaces the parts that it has. */
static bool begin(Trainer *t, Error *error) {
    const char *init = t->role->plan.init.text;
    for (Part part = *init ? PART_HEAD : PART_MODEL; part < PARTS; part++)
        if (!layout_initialise(t->worker.model.layout, part, (uint64_t)t->role->config.run.seed,
                               t->worker.device, t->worker.model.parameters->weights, error))
            return false;
    return !*init || load_weights(t, init, t->progress.origin.init, error);
}

static bool find_progress(Trainer *t, Error *error) {
    const char *run = t->role->folder;
    Buffer notes = {0};
    t->progress = (Progress){.origin = t->role->plan.origin,
                             .health = {.smoothed = NAN, .lowest = NAN, .good = -1}};
    bool ok = checkpoint_find(run, &t->resumed, &notes, error);
    for (char *rest = notes.data, *line; ok && (line = strsep(&rest, "\n")) && *line;)
        metrics_say(t->role->metrics, t->resumed, "%s", line);
    buffer_free(&notes);
    ok = ok && (t->resumed < 0 ||
                progress_read(checkpoint_path(run, (CheckpointId){t->resumed, true}).text,
                              &t->progress, error));
    t->cadence =
        (Cadence){&t->role->config, t->role->plan.samples, t->progress.step, t->progress.draws};
    t->settled = t->progress.step;
    t->saved = t->resumed;
    if (!config_is_mexma(&t->role->config))
        t->progress.tokens = t->progress.draws * t->role->config.data.seq_len;
    return ok;
}

static bool restore(Trainer *t, Error *error) {
    const Config *config = &t->role->config;
    platform_keep_kernels(&t->worker, &t->progress);
    if (!(t->resumed >= 0 ? resume : begin)(t, error)) return false;
    /* A checkpoint from another precision has a scale of 1, which would lose fp16's small
     * gradients. */
    bool scaled = strstr(t->progress.platform, precision_name(PRECISION_FP16)) != NULL;
    StepState start = {.loss_scale = scaled ? (float)t->progress.loss_scale : 0,
                       .updates = t->progress.updates,
                       .quiet_steps = t->progress.quiet_steps,
                       .loss_total = t->progress.loss_total};
    return stepper_open(&t->worker.stepper, &t->worker.model, config, start, error);
}

void trainer_relay_warning(Trainer *t) {
    char *warning = t->worker.device->warning;
    if (*warning) metrics_say(t->role->metrics, t->progress.step, "warning: %s", warning);
    *warning = '\0';
}

static void announce(Trainer *t) {
    const Config *c = &t->role->config;
    const bool mexma = config_is_mexma(c);
    Metrics *metrics = t->role->metrics;
    const int64_t step = t->progress.step, samples = draws_per_step(c),
                  parameters = t->worker.model.layout->parameters;

    Message record = metrics_record(metrics, step);
    message_put_integer(&record, "plan/parameters", parameters);
    message_put_integer(&record, "plan/memory_bytes", t->role->plan.planned_bytes);
    message_put_integer(&record, "plan/steps", c->train.steps);
    message_put_integer(&record, "plan/effective_batch", samples);
    message_put_text(&record, "plan/device", bytes_of(t->worker.device->name));
    message_put_text(&record, "plan/precision",
                     bytes_of(precision_name(t->worker.device->precision)));
    const bool restarted = environment_says("MILLRACE_RESTARTED");
    message_put_integer(&record, "plan/restart", restarted);
    if (t->role->plan.changes.size > 0 && !restarted)
        message_put_text(&record, "plan/changes", buffer_bytes(&t->role->plan.changes));
    metrics_send(metrics, &record);

    metrics_say(metrics, step,
                "%s: %s with %s parameters (%s layers, %s heads, width %s, vocabulary %s)",
                c->log.name, mexma ? "MEXMA" : "GPT", label_count(parameters).text,
                label_count(c->model.layers).text, label_count(c->model.heads).text,
                label_count(c->model.width).text, label_count(c->model.vocab).text);
    if (mexma)
        metrics_say(metrics, step, "%s steps, with an effective batch of %s of the %s pairs",
                    label_count(c->train.steps).text, label_count(samples).text,
                    label_count(t->role->plan.samples).text);
    else
        metrics_say(metrics, step, "%s steps, with an effective batch of %s x %s = %s tokens",
                    label_count(c->train.steps).text, label_count(samples).text,
                    label_count(c->data.seq_len).text, label_count(samples * c->data.seq_len).text);
    const Device *device = t->worker.device;
    char threads[32] = "", ranks[32] = "";
    if (c->run.ranks > 1) snprintf(ranks, sizeof ranks, "%d ranks of ", (int)c->run.ranks);
    if (!device->discrete)
        snprintf(threads, sizeof threads, ", %d thread%s", device->threads,
                 device->threads == 1 ? "" : "s");
    metrics_say(metrics, step, "%s%s, %s%s%s; %s of memory planned", ranks, device->name,
                precision_name(device->precision), plain_label(device->plain).text, threads,
                label_bytes((uint64_t)t->role->plan.planned_bytes).text);
    trainer_relay_warning(t);
    if (t->resumed >= 0)
        metrics_say(metrics, step, "Resuming after step %s, at a learning rate of %.3g",
                    label_count(step).text, learning_rate(c, step + 1));
    platform_record(t->role, &t->worker, &t->progress);
}

static bool open_archive(Trainer *t, Error *error) {
    const ArchiveStart start = {.resumed = t->resumed,
                                .good = t->progress.health.good,
                                .edits = digests_edits(hasher_digests(t->hasher))};
    Buffer damaged = {0};
    t->archive = archive_open(t->role->folder, &t->cadence, start, &damaged, error);
    const Claim *claims = (const void *)damaged.data;
    for (size_t i = 0; t->archive && i < damaged.size / sizeof *claims; i++) {
        metrics_say(t->role->metrics, claims[i].id.step, "warning: %s is damaged, so goes unscored",
                    checkpoint_name(claims[i].id).text);
        record_unscored(t->role->metrics, &claims[i]);
    }
    buffer_free(&damaged);
    t->publisher = t->archive ? publisher_open(t->role, t->archive, error) : NULL;
    return t->publisher != NULL;
}

bool trainer_open(Trainer *t, Role *role, Team *team, Hasher *hasher, Error *error) {
    *t = (Trainer){.role = role, .team = team, .hasher = hasher, .worker = {team}};
    Worker *w = &t->worker;
    const bool found = find_progress(t, error);
    if (found && t->progress.step >= role->config.train.steps) {
        metrics_say(role->metrics, t->resumed,
                    "Already trained to step %s; raise train.steps to go on, or use --fresh",
                    label_count(t->resumed).text);
        return open_archive(t, error);
    }
    if (!worker_muster(w, found && worker_open(w, role, team, error) && restore(t, error), error))
        return false;
    announce(t);

    t->saver = open_archive(t, error)
                   ? saver_open(role, &w->setup, &w->model, t->archive, hasher, error)
                   : NULL;
    t->feed = t->saver ? feed_open(role, &t->progress, error) : NULL;
    return t->feed != NULL;
}

void trainer_release(Trainer *t) {
    feed_close(t->feed);
    saver_close(t->saver);
    t->feed = NULL;
    t->saver = NULL;
    team_disband(t->team);
    worker_close(&t->worker);
}

void trainer_close(Trainer *t) {
    trainer_release(t);
    publisher_close(t->publisher);
    archive_close(t->archive);
}
