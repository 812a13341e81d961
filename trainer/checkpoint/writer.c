#include "trainer/checkpoint/writer.h"

#include "common/base/allocate.h"
#include "common/base/process.h"

#include <inttypes.h>
#include <unistd.h>

struct CheckpointWriter {
    const Role *role;
    const Worker *worker;
    CheckpointManager *manager;
    DataHasher *hasher;
    int64_t newest;
    double waited; /* seconds, for the save before and for the hasher */
    bool ok;
    Error error;
};

static bool write_small_files(const CheckpointWriter *w, const Save *save, const char *folder,
                              Error *error) {
    const Config *config = &w->role->config;
    const Layout *layout = &w->worker->model.layout;
    const ModelFiles *setup = &w->worker->setup;
    bool ok = config_save(config, path_join(folder, PIPELINE_FILE).text, error) &&
              digests_write(hasher_digests(w->hasher), folder, error) &&
              model_copy_files(setup, MODEL_CONFIG, MODEL_FILES, folder, error) &&
              weight_index_write(layout, config->checkpoint.max_shard_size, folder, error);
    /* A module that the losses pass by stays as the run's setup has it. */
    for (Part part = 0; ok && part < PARTS; part++)
        ok = layout_saves(layout, part) ||
             model_copy_files(setup, (int)part, (int)part + 1, folder, error);
    return ok &&
           (!save_has_moments(save, config) || progress_write(folder, &save->progress, error));
}

/* Before the checkpoint has its name, so that a crash between the two loses neither. */
static bool keep_snapshot(const Role *role, const char *written, int64_t step, Error *error) {
    const Path folder = path_join(role->folder, SNAPSHOT_FOLDER),
               staged = path_join(folder.text, WRITING_FOLDER);
    const Path name = path_format("%s/step-%" PRId64, folder.text, step);
    const bool resumable = role->config.checkpoint.snapshot_resumable;
    /* A replay after a crash comes here again. Under other settings, the weights differ. */
    if (manifest_same_weights(written, name.text)) return true;
    return checkpoint_clone(written, staged.text, resumable, error) &&
           (!path_is_taken(name.text) ||
            file_rename(name.text, path_format("%s.replaced-%.0f", name.text, clock_wall()).text,
                        error)) &&
           file_rename(staged.text, name.text, error);
}

static bool complete_folder(const CheckpointWriter *w, const WrittenShards *shards, Error *error) {
    const char *folder = shards->folder.text;
    Save save = shards->save;
    const CheckpointId id = {.step = save.progress.step, .resumable = save.resumable};
    if (!save_has_files(&save)) return true;
    save.progress.divergence.good = save.known_good ? id.step : manager_good(w->manager);
    SCOPED(draft_close) Draft draft = {0};
    /* Once a checkpoint has its name, the steps before it are not logged again. */
    if (!draft_open(&draft, folder, error) || !write_small_files(w, &save, folder, error) ||
        !manifest_write(folder, id.step, shards->files, shards->file_count, error) ||
        !draft_sync(&draft, error) ||
        (save.snapshot && !keep_snapshot(w->role, folder, id.step, error)) ||
        (save.resumable && !metrics_persist(w->role->metrics, error)))
        return false;
    return save.resumable || save.needs_eval
               ? manager_commit(w->manager, folder, id, save.needs_eval, error)
               : tree_clear(folder, error);
}

static void complete(void *writer, const WrittenShards *shards) {
    CheckpointWriter *w = writer;
    const int64_t step = shards->save.progress.step;
    w->error = shards->error;
    w->ok = shards->ok && complete_folder(w, shards, &w->error);
    if (!w->ok) {
        tree_remove(shards->folder.text);
        error_prefix(&w->error, "step %s was not saved, and earlier checkpoints are intact",
                     label_count(step).text);
        w->error.kind = FAILURE;
    } else if (shards->save.resumable) {
        w->newest = step;
        const double seconds = clock_now() - shards->start;
        Message record = metrics_record(w->role->metrics, step);
        message_put_real(&record, "checkpoint/write_s", seconds);
        message_put_real(&record, "checkpoint/stall_s",
                         w->waited + shards->stall + (shards->from_copy ? 0 : seconds));
        metrics_send(w->role->metrics, &record);
    }
}

CheckpointWriter *writer_open(const Worker *worker, CheckpointManager *manager, DataHasher *hasher,
                              Error *error) {
    CheckpointWriter *w = allocate(1, sizeof *w, error);
    if (w)
        *w = (CheckpointWriter){.role = worker->role,
                                .worker = worker,
                                .manager = manager,
                                .hasher = hasher,
                                .newest = -1,
                                .ok = true};
    return w;
}

void writer_close(CheckpointWriter *w) {
    if (!w) return;
    shard_writer_idle(w->worker->shard_writer, true);
    rmdir(path_join(w->role->folder, "checkpoints/" WRITING_FOLDER).text);
    free(w);
}

int64_t writer_newest(const CheckpointWriter *w) {
    return w->newest;
}

bool writer_check(CheckpointWriter *w, bool wait, Error *error) {
    if (!shard_writer_idle(w->worker->shard_writer, wait) || w->ok) return true;
    *error = w->error;
    return false;
}

bool writer_save(CheckpointWriter *w, const Save *save, Error *error) {
    const double start = clock_now();
    if (!writer_check(w, true, error)) return false;
    if (save->is_final) hasher_await(w->hasher, save->progress.step);
    w->waited = clock_now() - start;
    process_group_command_save(w->worker->group);
    shard_writer_save(w->worker->shard_writer, save, complete, w);
    return writer_check(w, false, error);
}
