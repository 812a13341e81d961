#include "trainer/saver.h"

#include "common/base/process.h"
#include "common/checkpoint/manifest.h"

#include <pthread.h>
#include <stdatomic.h>

struct Saver {
    const Role *role;
    const Model *setup;
    const Instance *model;
    Archive *archive;
    float *copy; /* room for the weights and the moments, or NULL */

    Save save;
    TensorArray arrays[1 + MOMENTS];
    double stalled; /* seconds for which it held up training, if written from a copy */
    pthread_t thread;
    bool running, ok;
    atomic_bool done;
    Error error;
};

void moment_arrays(const Instance *model, TensorArray arrays[MOMENTS]) {
    Device *device = model->gpt.parameters.device;
    arrays[0] = (TensorArray){"exp_avg.", model->first_moments, device};
    arrays[1] = (TensorArray){"exp_avg_sq.", model->second_moments, device};
}

static bool write_files(const Saver *s, const char *folder, Error *error) {
    const Layout *layout = &s->model->gpt.layout;
    Buffer pipeline = {0};
    config_write(&s->role->config, &pipeline);
    bool ok = (!pipeline.failed || FAIL_MEMORY(error)) && folder_create(folder, error) &&
              file_replace(path_join(folder, PIPELINE_FILE).text, buffer_bytes(&pipeline), error) &&
              model_copy_files(s->setup, MODEL_CONFIG, folder, error) &&
              safetensors_write(path_join(folder, model_file_names[MODEL_WEIGHTS]).text, layout,
                                s->arrays, 1, error);
    buffer_free(&pipeline);
    if (ok && s->save.resumable)
        ok = safetensors_write(path_join(folder, OPTIMIZER_FILE).text, layout, s->arrays + 1,
                               MOMENTS, error) &&
             progress_write(folder, &s->save.progress, error);
    return ok && manifest_write(folder, error);
}

static void *write_checkpoint(void *argument) {
    Saver *s = argument;
    double start = clock_now();
    CheckpointId id = {s->save.progress.step, s->save.resumable};
    Path folder = path_join(s->role->folder, "checkpoints/.writing");
    tree_remove(folder.text);
    s->ok = write_files(s, folder.text, &s->error) &&
            archive_add(s->archive, folder.text, id, s->save.evaluated, &s->error);
    if (!s->ok) {
        tree_remove(folder.text);
        error_prefix(&s->error, "step %s was not saved, and earlier checkpoints are intact",
                     label_count(id.step).text);
        s->error.kind = FAILURE;
    } else if (id.resumable) {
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

Saver *saver_open(const Role *role, const Model *setup, const Instance *model, Archive *archive,
                  Error *error) {
    Saver *s = malloc(sizeof *s);
    float *copy = role->plan.async
                      ? calloc((size_t)model->gpt.layout.length, (1 + MOMENTS) * sizeof *copy)
                      : NULL;
    if (!s || (role->plan.async && !copy)) {
        free(s);
        free(copy);
        error_set(error, FAILURE,
                  "no memory for a copy of the checkpoint; set checkpoint.async=false");
        return NULL;
    }
    *s = (Saver){role, setup, model, archive, copy, .ok = true};
    return s;
}

void saver_close(Saver *s) {
    if (!s) return;
    if (s->running) pthread_join(s->thread, NULL);
    free(s->copy);
    free(s);
}

bool saver_check(Saver *s, bool wait, Error *error) {
    if (s->running && !wait && !s->done) return true;
    if (s->running) pthread_join(s->thread, NULL);
    s->running = false;
    if (!s->ok) *error = s->error;
    return s->ok;
}

bool saver_save(Saver *s, const Save *save, Error *error) {
    double start = clock_now();
    if (!saver_check(s, true, error)) return false;
    Device *device = s->model->gpt.parameters.device;
    size_t length = (size_t)s->model->gpt.layout.length;
    bool background = s->copy && !save->last;
    s->save = *save;
    s->arrays[0] = (TensorArray){"", s->model->gpt.parameters.weights, device};
    moment_arrays(s->model, s->arrays + 1);
    for (size_t i = 0; background && i < (save->resumable ? LENGTH(s->arrays) : 1); i++) {
        device->ops->download(device, s->copy + i * length, s->arrays[i].values,
                              length * sizeof(float));
        s->arrays[i] = (TensorArray){s->arrays[i].prefix, s->copy + i * length, NULL};
    }
    if (!device_finish(device, error)) return false;

    s->stalled = clock_now() - start;
    s->done = false;
    s->running = background && pthread_create(&s->thread, NULL, write_checkpoint, s) == 0;
    if (!s->running) write_checkpoint(s);
    return saver_check(s, false, error);
}
