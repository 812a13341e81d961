#include "trainer/checkpoint/writer.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/checkpoint/optimizer_files.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

struct CheckpointWriter {
    const Role *role;
    const ModelFiles *setup;
    const Model *model;
    CheckpointManager *manager;
    DataHasher *hasher;
    Device *device;
    float *copy;      /* pinned room for the weights and the moments, or NULL */
    StepState *state; /* pinned */
    Fence *updated, *copied;
    int64_t newest;

    Save save;
    Floats weights;
    Share all;
    HeldMoments moments;
    double stalled; /* seconds for which it held up training, if written from a copy */
    pthread_t thread;
    bool running, ok;
    atomic_bool done;
    Error error;
};

static bool holds_moments(const CheckpointWriter *w) {
    return w->save.resumable || (w->save.snapshot && w->role->config.checkpoint.snapshot_resumable);
}

static Floats tensor_values(void *weights, const Tensor *tensor) {
    const Floats *all = weights;
    return (Floats){.values = all->values + tensor->offset, .device = all->device};
}

/* `written` has room for each weight file, and then for the optimizer's. */
static bool write_tensors(CheckpointWriter *w, const char *folder, WrittenFile *written, int count,
                          Error *error) {
    const Layout *layout = &w->model->layout;
    for (int i = 0; i < count; i++) {
        const WeightFile file =
            weight_file_at(layout, w->role->config.checkpoint.max_shard_size, i);
        if (!weight_file_write(&file, folder, tensor_values, &w->weights, &written[i], error))
            return false;
    }
    return !holds_moments(w) ||
           optimizer_file_write(layout, &w->moments, 0, 1, folder, &written[count], error);
}

static bool write_small_files(const CheckpointWriter *w, const char *folder, Error *error) {
    const Layout *layout = &w->model->layout;
    bool ok = folder_create(folder, error) &&
              config_save(&w->role->config, path_join(folder, PIPELINE_FILE).text, error) &&
              digests_write(hasher_digests(w->hasher), folder, error) &&
              model_copy_files(w->setup, MODEL_CONFIG, MODEL_FILES, folder, error) &&
              weight_index_write(layout, w->role->config.checkpoint.max_shard_size, folder, error);
    /* A module that the losses pass by stays as the run's setup has it. */
    for (Part part = 0; ok && part < PARTS; part++)
        ok = layout_saves(layout, part) ||
             model_copy_files(w->setup, (int)part, (int)part + 1, folder, error);
    return ok && (!holds_moments(w) || progress_write(folder, &w->save.progress, error));
}

static bool write_files(CheckpointWriter *w, const char *folder, Error *error) {
    const int count =
        weight_file_count(&w->model->layout, w->role->config.checkpoint.max_shard_size);
    WrittenFile *written = allocate((size_t)count + 1, sizeof *written, error);
    const bool ok =
        written && write_small_files(w, folder, error) &&
        write_tensors(w, folder, written, count, error) &&
        manifest_write(folder, w->save.progress.step, written, (size_t)count + 1, error);
    free(written);
    return ok;
}

/* Before the checkpoint has its name, so that a crash between the two loses neither. */
static bool keep_snapshot(const CheckpointWriter *w, const char *written, Error *error) {
    const Path folder = path_join(w->role->folder, SNAPSHOT_FOLDER),
               staged = path_join(folder.text, WRITING_FOLDER);
    const Path name = path_format("%s/step-%" PRId64, folder.text, w->save.progress.step);
    const bool resumable = w->role->config.checkpoint.snapshot_resumable;
    /* A replay after a crash comes here again. Under other settings, the weights differ. */
    if (manifest_same_weights(written, name.text)) return true;
    return checkpoint_clone(written, staged.text, resumable, error) &&
           (!path_is_taken(name.text) ||
            file_rename(name.text, path_format("%s.replaced-%.0f", name.text, clock_wall()).text,
                        error)) &&
           file_rename(staged.text, name.text, error);
}

static bool write_folder(CheckpointWriter *w, const char *folder, Error *error) {
    if (!device_wait(w->device, w->copied, error)) return false;
    Save *save = &w->save;
    save->progress.updates = w->state->updates;
    save->progress.loss_scale = w->state->loss_scale;
    save->progress.growth_tracker = w->state->growth_tracker;
    save->progress.loss_total = w->state->loss_total;
    if (w->state->skipped && !save->is_final) save->resumable = false;
    const bool managed = save->resumable || save->needs_eval;
    if (!managed && !save->snapshot) return true;
    save->progress.divergence.good =
        save->known_good ? save->progress.step : manager_good(w->manager);
    /* Once a checkpoint has its name, the steps before it are not logged again. */
    if (!write_files(w, folder, error) || (save->snapshot && !keep_snapshot(w, folder, error)) ||
        (save->resumable && !metrics_persist(w->role->metrics, error)))
        return false;
    const CheckpointId id = {.step = save->progress.step, .resumable = save->resumable};
    return managed ? manager_commit(w->manager, folder, id, save->needs_eval, error)
                   : tree_clear(folder, error);
}

static void *write_checkpoint(void *argument) {
    CheckpointWriter *w = argument;
    double start = clock_now();
    Path folder = path_join(w->role->folder, "checkpoints/" WRITING_FOLDER);
    w->ok = write_folder(w, folder.text, &w->error);
    CheckpointId id = {.step = w->save.progress.step, .resumable = w->save.resumable};
    if (!w->ok) {
        tree_remove(folder.text);
        error_prefix(&w->error, "step %s was not saved, and earlier checkpoints are intact",
                     label_count(id.step).text);
        w->error.kind = FAILURE;
    } else if (id.resumable) {
        w->newest = id.step;
        double seconds = clock_now() - start;
        Message record = metrics_record(w->role->metrics, id.step);
        message_put_real(&record, "checkpoint/write_s", seconds);
        message_put_real(&record, "checkpoint/stall_s",
                         w->stalled + (w->weights.device ? seconds : 0));
        metrics_send(w->role->metrics, &record);
    }
    w->done = true;
    return NULL;
}

static void await_thread(CheckpointWriter *w) {
    const int64_t patience = w->role->config.run.wait_timeout;
    for (const double deadline = clock_now() + (double)patience; w->running;) {
        const struct timespec until = {.tv_sec = (time_t)(clock_wall() + HEARTBEAT)};
        w->running = pthread_timedjoin_np(w->thread, NULL, &until) == ETIMEDOUT;
        if (!w->running || clock_now() < deadline) continue;
        /* The thread cannot be abandoned, so the supervisor must start over. */
        say("millrace: the checkpoint of step %s was not written within run.wait_timeout=%s s",
            label_count(w->save.progress.step).text, label_count(patience).text);
        raise(SIGKILL);
    }
}

static size_t copy_bytes(const CheckpointWriter *w) {
    return (size_t)layout_saved_end(&w->model->layout) * (1 + MOMENTS) * sizeof *w->copy;
}

CheckpointWriter *writer_open(const Role *role, const ModelFiles *setup, const Model *model,
                              CheckpointManager *manager, DataHasher *hasher, Error *error) {
    CheckpointWriter *w = allocate(1, sizeof *w, error);
    if (!w) return NULL;
    Device *device = model->parameters.device;
    *w = (CheckpointWriter){.role = role,
                            .setup = setup,
                            .model = model,
                            .manager = manager,
                            .hasher = hasher,
                            .device = device,
                            .newest = -1,
                            .ok = true};
    w->copy = role->plan.async ? device->ops->allocate_pinned(device, copy_bytes(w)) : NULL;
    w->state = device->ops->allocate_pinned(device, sizeof *w->state);
    w->updated = device->ops->fence_create(device);
    w->copied = device->ops->fence_create(device);
    if (w->state && (w->copy || !role->plan.async)) return w;
    error_set(error, FAILURE, "no memory for a copy of the checkpoint; set checkpoint.async=false");
    writer_close(w);
    return NULL;
}

void writer_close(CheckpointWriter *w) {
    if (!w) return;
    await_thread(w);
    w->device->ops->release_pinned(w->device, w->copy, copy_bytes(w));
    w->device->ops->release_pinned(w->device, w->state, sizeof *w->state);
    w->device->ops->fence_destroy(w->device, w->updated);
    w->device->ops->fence_destroy(w->device, w->copied);
    free(w);
}

void writer_await_copy(CheckpointWriter *w) {
    w->device->ops->fence_follow(w->device, QUEUE_COMPUTE, w->copied);
}

int64_t writer_newest(const CheckpointWriter *w) {
    return w->newest;
}

bool writer_check(CheckpointWriter *w, bool wait, Error *error) {
    if (w->running && !wait && !w->done) return true;
    await_thread(w);
    if (!w->ok) *error = w->error;
    return w->ok;
}

bool writer_save(CheckpointWriter *w, const Save *save, Error *error) {
    double start = clock_now();
    if (!writer_check(w, true, error)) return false;
    if (save->is_final) hasher_await(w->hasher, save->progress.step);
    Device *device = w->device;
    const Layout *layout = &w->model->layout;
    const size_t length = (size_t)layout_saved_end(layout);
    bool background = w->copy && !save->is_final;
    w->save = *save;
    w->weights = (Floats){.values = w->model->parameters.weights, .device = device};
    w->all = (Share){.first = 0, .count = layout->trainable_end, .at = 0};
    w->moments = (HeldMoments){.shares = &w->all, .share_count = 1, .device = device};
    memcpy(w->moments.moments, w->model->optimizer_state.moments, sizeof w->moments.moments);
    device->ops->download(device, QUEUE_COMPUTE, w->state, w->model->state, sizeof *w->state);
    device->ops->fence_place(device, QUEUE_COMPUTE, w->updated);
    device->ops->fence_follow(device, QUEUE_DOWNLOAD, w->updated);
    if (background) {
        device->ops->download(device, QUEUE_DOWNLOAD, w->copy, w->weights.values,
                              length * sizeof(float));
        w->weights = (Floats){.values = w->copy, .device = NULL};
        w->moments.device = NULL;
    }
    for (size_t i = 0; background && holds_moments(w) && i < MOMENTS; i++) {
        float *copy = w->copy + (1 + i) * length;
        device->ops->download(device, QUEUE_DOWNLOAD, copy, w->moments.moments[i],
                              (size_t)w->all.count * sizeof(float));
        w->moments.moments[i] = copy;
    }
    device->ops->fence_place(device, QUEUE_DOWNLOAD, w->copied);

    w->stalled = clock_now() - start;
    w->done = false;
    w->running = background && pthread_create(&w->thread, NULL, write_checkpoint, w) == 0;
    if (!w->running) write_checkpoint(w);
    return writer_check(w, false, error);
}
