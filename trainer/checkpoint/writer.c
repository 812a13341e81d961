#include "trainer/checkpoint/writer.h"

#include "common/base/process.h"
#include "common/checkpoint/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

struct Saver {
    const Role *role;
    const Model *setup;
    const Instance *model;
    Archive *archive;
    Hasher *hasher;
    Device *device;
    float *copy;      /* pinned room for the weights and the moments, or NULL */
    StepState *state; /* pinned */
    Fence *updated, *copied;
    int64_t newest;

    Save save;
    TensorArray arrays[1 + MOMENTS];
    double stalled; /* seconds for which it held up training, if written from a copy */
    pthread_t thread;
    bool running, ok;
    atomic_bool done;
    Error error;
};

void moment_arrays(const Instance *model, TensorArray arrays[MOMENTS]) {
    Device *device = model->parameters->device;
    arrays[0] = (TensorArray){"exp_avg.", model->first_moments, device};
    arrays[1] = (TensorArray){"exp_avg_sq.", model->second_moments, device};
}

static bool holds_moments(const Saver *s) {
    return s->save.resumable || (s->save.snapshot && s->role->config.checkpoint.snapshot_resumable);
}

static bool write_files(const Saver *s, const char *folder, Error *error) {
    const Layout *layout = s->model->layout;

    bool ok = folder_create(folder, error) &&
              config_save(&s->role->config, path_join(folder, PIPELINE_FILE).text, error) &&
              digests_write(hasher_digests(s->hasher), folder, error) &&
              model_copy_files(s->setup, MODEL_CONFIG, MODEL_FILES, folder, error);
    for (Part part = 0; ok && part < PARTS; part++)
        ok = !layout_has(layout, part) ||
             safetensors_write(path_join(folder, model_file_names[part]).text, layout, part,
                               s->arrays, 1, error);
    if (ok && holds_moments(s))
        ok = safetensors_write(path_join(folder, OPTIMIZER_FILE).text, layout, PARTS, s->arrays + 1,
                               MOMENTS, error) &&
             progress_write(folder, &s->save.progress, error);
    return ok && manifest_write(folder, s->save.progress.step, error);
}

/* Before the checkpoint has its name, so that a crash between the two loses neither. */
static bool keep_snapshot(const Saver *s, const char *written, Error *error) {
    const Path folder = path_join(s->role->folder, SNAPSHOT_FOLDER),
               staged = path_join(folder.text, WRITING_FOLDER);
    const Path name = path_format("%s/step-%" PRId64, folder.text, s->save.progress.step);
    const bool resumable = s->role->config.checkpoint.snapshot_resumable;
    /* A replay after a crash comes here again. Under other settings, the weights differ. */
    if (manifest_same_weights(written, name.text)) return true;
    return checkpoint_clone(written, staged.text, resumable, error) &&
           (!path_is_taken(name.text) ||
            file_rename(name.text, path_format("%s.replaced-%.0f", name.text, clock_wall()).text,
                        error)) &&
           file_rename(staged.text, name.text, error);
}

static bool write_folder(Saver *s, const char *folder, Error *error) {
    if (!device_wait(s->device, s->copied, error)) return false;
    Save *save = &s->save;
    save->progress.updates = s->state->updates;
    save->progress.loss_scale = s->state->loss_scale;
    save->progress.quiet_steps = s->state->quiet_steps;
    save->progress.loss_total = s->state->loss_total;
    if (s->state->skipped && !save->last) save->resumable = false;
    const bool archived = save->resumable || save->evaluated;
    if (!archived && !save->snapshot) return true;
    save->progress.health.good = save->good ? save->progress.step : archive_good(s->archive);
    /* Once a checkpoint has its name, the steps before it are not logged again. */
    if (!write_files(s, folder, error) || (save->snapshot && !keep_snapshot(s, folder, error)) ||
        (save->resumable && !metrics_secure(s->role->metrics, error)))
        return false;
    return archived ? archive_add(s->archive, folder,
                                  (CheckpointId){save->progress.step, save->resumable},
                                  save->evaluated, error)
                    : tree_clear(folder, error);
}

static void *write_checkpoint(void *argument) {
    Saver *s = argument;
    double start = clock_now();
    Path folder = path_join(s->role->folder, "checkpoints/" WRITING_FOLDER);
    s->ok = write_folder(s, folder.text, &s->error);
    CheckpointId id = {s->save.progress.step, s->save.resumable};
    if (!s->ok) {
        tree_remove(folder.text);
        error_prefix(&s->error, "step %s was not saved, and earlier checkpoints are intact",
                     label_count(id.step).text);
        s->error.kind = FAILURE;
    } else if (id.resumable) {
        s->newest = id.step;
        double seconds = clock_now() - start;
        Message record = metrics_record(s->role->metrics, id.step);
        message_put_real(&record, "checkpoint/write_s", seconds);
        message_put_real(&record, "checkpoint/stall_s",
                         s->stalled + (s->arrays[0].device ? seconds : 0));
        metrics_send(s->role->metrics, &record);
    }
    s->done = true;
    return NULL;
}

static void await_writer(Saver *s) {
    const int64_t patience = s->role->config.run.wait_timeout;
    for (const double deadline = clock_now() + (double)patience; s->running;) {
        const struct timespec until = {.tv_sec = (time_t)(clock_wall() + PULSE)};
        s->running = pthread_timedjoin_np(s->thread, NULL, &until) == ETIMEDOUT;
        if (!s->running || clock_now() < deadline) continue;
        /* The thread cannot be abandoned, so the supervisor must start over. */
        say("millrace: the checkpoint of step %s was not written within run.wait_timeout=%s s",
            label_count(s->save.progress.step).text, label_count(patience).text);
        raise(SIGKILL);
    }
}

static size_t copy_bytes(const Saver *s) {
    return (size_t)s->model->layout->length * (1 + MOMENTS) * sizeof *s->copy;
}

Saver *saver_open(const Role *role, const Model *setup, const Instance *model, Archive *archive,
                  Hasher *hasher, Error *error) {
    Saver *s = malloc(sizeof *s);
    if (!s) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    Device *device = model->parameters->device;
    *s = (Saver){role, setup, model, archive, hasher, device, .newest = -1, .ok = true};
    s->copy = role->plan.async ? device->ops->allocate_pinned(device, copy_bytes(s)) : NULL;
    s->state = device->ops->allocate_pinned(device, sizeof *s->state);
    s->updated = device->ops->fence_create(device);
    s->copied = device->ops->fence_create(device);
    if (s->state && (s->copy || !role->plan.async)) return s;
    error_set(error, FAILURE, "no memory for a copy of the checkpoint; set checkpoint.async=false");
    saver_close(s);
    return NULL;
}

void saver_close(Saver *s) {
    if (!s) return;
    await_writer(s);
    s->device->ops->release_pinned(s->device, s->copy, copy_bytes(s));
    s->device->ops->release_pinned(s->device, s->state, sizeof *s->state);
    s->device->ops->fence_destroy(s->device, s->updated);
    s->device->ops->fence_destroy(s->device, s->copied);
    free(s);
}

void saver_guard(Saver *s) {
    s->device->ops->fence_follow(s->device, QUEUE_COMPUTE, s->copied);
}

int64_t saver_newest(const Saver *s) {
    return s->newest;
}

bool saver_check(Saver *s, bool wait, Error *error) {
    if (s->running && !wait && !s->done) return true;
    await_writer(s);
    if (!s->ok) *error = s->error;
    return s->ok;
}

bool saver_save(Saver *s, const Save *save, Error *error) {
    double start = clock_now();
    if (!saver_check(s, true, error)) return false;
    if (save->last) hasher_await(s->hasher, save->progress.step);
    Device *device = s->device;
    size_t length = (size_t)s->model->layout->length;
    bool background = s->copy && !save->last;
    s->save = *save;
    s->arrays[0] = (TensorArray){"", s->model->parameters->weights, device};
    moment_arrays(s->model, s->arrays + 1);
    device->ops->download(device, QUEUE_COMPUTE, s->state, s->model->state, sizeof *s->state);
    device->ops->fence_place(device, QUEUE_COMPUTE, s->updated);
    device->ops->fence_follow(device, QUEUE_DOWNLOAD, s->updated);
    for (size_t i = 0; background && i < (holds_moments(s) ? LENGTH(s->arrays) : 1); i++) {
        device->ops->download(device, QUEUE_DOWNLOAD, s->copy + i * length, s->arrays[i].values,
                              length * sizeof(float));
        s->arrays[i] = (TensorArray){s->arrays[i].prefix, s->copy + i * length, NULL};
    }
    device->ops->fence_place(device, QUEUE_DOWNLOAD, s->copied);

    s->stalled = clock_now() - start;
    s->done = false;
    s->running = background && pthread_create(&s->thread, NULL, write_checkpoint, s) == 0;
    if (!s->running) write_checkpoint(s);
    return saver_check(s, false, error);
}
