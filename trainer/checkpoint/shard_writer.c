#include "trainer/checkpoint/shard_writer.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/checkpoint/checkpoint_copy.h"
#include "common/checkpoint/optimizer_files.h"
#include "common/run/rank_report.h"
#include "trainer/checkpoint/drift.h"
#include "trainer/distributed/process_group.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

/* What every save takes from the device besides tensors. */
typedef struct {
    StepState state;
    uint64_t checksum;
} Scalars;

struct ShardWriter {
    const Role *role;
    const Communicator *comm;
    GradSync *sync;
    const Model *model;
    Device *device;
    int rank, ranks;
    WeightFile *weight_files; /* this rank's */
    int weight_file_count;
    size_t files_per_rank;
    WrittenFile *files;  /* [ranks, files_per_rank]; a rank's last is the optimizer's */
    uint64_t *checksums; /* [ranks] */
    uint64_t folder_id;

    float *copy;      /* pinned room for this rank's weights and then its moments, or NULL */
    Share *packed;    /* where the moments lie in that */
    Scalars *scalars; /* pinned */
    Fence *updated, *copied;

    WrittenShards shards;
    const float *next_tensor; /* in the copy */
    HeldMoments moments;
    ShardsWritten *written;
    void *listener;
    pthread_t thread;
    bool running;
    atomic_bool done;
};

static Floats tensor_values(void *writer, const Tensor *tensor) {
    ShardWriter *w = writer;
    if (!w->shards.from_copy)
        return (Floats){.values = weights_of(&w->model->parameters, tensor), .device = w->device};
    w->next_tensor += tensor->count;
    return (Floats){.values = w->next_tensor - tensor->count};
}

static bool write_own_files(ShardWriter *w, Error *error) {
    WrittenFile *own = w->files + (size_t)w->rank * w->files_per_rank;
    memset(own, 0, w->files_per_rank * sizeof *own);
    if (!device_wait(w->device, w->copied, error)) return false;
    const StepState *state = &w->scalars->state;
    const char *folder = w->shards.folder.text;
    Save *save = &w->shards.save;
    save->progress.updates = state->updates;
    save->progress.loss_scale = state->loss_scale;
    save->progress.growth_tracker = state->growth_tracker;
    save->progress.loss_total = state->loss_total;
    if (state->skipped && !save->is_final) save->resumable = false;
    w->next_tensor = w->copy;
    for (int i = 0; save_has_files(save) && i < w->weight_file_count; i++)
        if (!weight_file_write(&w->weight_files[i], folder, tensor_values, w, &own[i], error))
            return false;
    return !save_has_moments(save, &w->role->config) ||
           optimizer_file_write(&w->model->layout, &w->moments, w->rank, w->ranks, folder,
                                &own[w->files_per_rank - 1], error);
}

/* Once it returns, no rank is still writing. */
static bool agree(ShardWriter *w, bool ok, Error *error) {
    const Communicator *comm = w->comm;
    if (!ranks_all_ok(comm, COMM_CHECKPOINT, ok, error)) return false;
    w->checksums[w->rank] = w->scalars->checksum;
    comm->all_gather(COMM_CHECKPOINT, w->checksums, sizeof *w->checksums);
    comm->all_gather(COMM_CHECKPOINT, w->files, w->files_per_rank * sizeof *w->files);
    return drift_check(w->checksums, w->ranks, error);
}

static void *write_shards(void *argument) {
    ShardWriter *w = argument;
    WrittenShards *shards = &w->shards;
    shards->start = clock_now();
    shards->ok = write_own_files(w, &shards->error);
    if (w->comm) shards->ok = agree(w, shards->ok, &shards->error);
    if (w->written) w->written(w->listener, shards);
    w->done = true;
    return NULL;
}

bool shard_writer_idle(ShardWriter *w, bool wait) {
    const int64_t patience = w->role->config.run.wait_timeout;
    for (double waited = HEARTBEAT; w->running && (wait || w->done); waited += HEARTBEAT) {
        const struct timespec until = {.tv_sec = (time_t)(clock_wall() + HEARTBEAT)};
        w->running = pthread_timedjoin_np(w->thread, NULL, &until) == ETIMEDOUT;
        /* Where another rank is late, the watchdog names that. */
        if (!w->running || waited <= (double)patience ||
            (w->comm && w->comm->wait_count(COMM_CHECKPOINT) % 2))
            continue;
        /* The thread cannot be abandoned, so the supervisor must start over. */
        say("millrace: the checkpoint of step %s was not written within run.wait_timeout=%s s",
            label_count(w->shards.save.progress.step).text, label_count(patience).text);
        if (w->comm)
            rank_report(RANK_FAULT, FAILURE, "has not written its part of a checkpoint in %s s",
                        label_count(patience).text);
        raise(SIGKILL);
    }
    return !w->running;
}

void shard_writer_await_copy(ShardWriter *w) {
    w->device->ops->fence_follow(w->device, QUEUE_COMPUTE, w->copied);
}

/* Returns the end of what it has filled. */
static float *download(const ShardWriter *w, float *to, const float *from, int64_t count) {
    w->device->ops->download(w->device, QUEUE_DOWNLOAD, to, from, (size_t)count * sizeof *to);
    return to + count;
}

static void copy_tensors(ShardWriter *w) {
    const Parameters *p = &w->model->parameters;
    float *to = w->copy;
    for (const WeightFile *f = w->weight_files; f < w->weight_files + w->weight_file_count; f++)
        for (const Tensor *t = f->first; t; t = weight_file_next(f, t))
            to = download(w, to, weights_of(p, t), t->count);
    /* The next pass needs the memory in which the weights were put together. */
    if (p->masters) {
        w->device->ops->fence_place(w->device, QUEUE_DOWNLOAD, w->copied);
        shard_writer_await_copy(w);
    }
    if (!save_has_moments(&w->shards.save, &w->role->config)) return;
    HeldMoments *m = &w->moments;
    for (int i = 0; i < MOMENTS; i++) {
        const float *from = m->moments[i];
        m->moments[i] = to;
        for (const Share *share = m->shares; share < m->shares + m->share_count; share++)
            to = download(w, to, from + share->at, share->count);
    }
    m->shares = w->packed;
    m->device = NULL;
}

static void take_from_device(ShardWriter *w) {
    const Model *model = w->model;
    Device *device = w->device;
    const Ops *ops = device->ops;
    Scalars *scalars = w->scalars;
    w->moments = held_moments(model, model->sharding.owned);
    ops->download(device, QUEUE_COMPUTE, &scalars->state, model->state, sizeof scalars->state);
    if (w->comm) drift_checksum(model, &scalars->checksum);
    ops->fence_place(device, QUEUE_COMPUTE, w->updated);
    ops->fence_follow(device, QUEUE_DOWNLOAD, w->updated);
    if (w->shards.from_copy) copy_tensors(w);
    ops->fence_place(device, QUEUE_DOWNLOAD, w->copied);
}

/* Each save has a new folder. So a rank that is left over from another attempt cannot write into
 * it, nor can a host that has cached a name write into a checkpoint that has been renamed. */
static void agree_on_save(ShardWriter *w, const Save *save) {
    w->shards =
        (WrittenShards){.files = w->files, .file_count = (size_t)w->ranks * w->files_per_rank};
    if (save) w->shards.save = *save;
    w->folder_id++;
    if (w->comm) {
        w->comm->broadcast(COMM_CONTROL, 0, &w->shards.save, sizeof w->shards.save);
        w->comm->broadcast(COMM_CONTROL, 0, &w->folder_id, sizeof w->folder_id);
    }
    w->shards.folder = path_format("%s/checkpoints/" WRITING_FOLDER "/%s", w->role->folder,
                                   label_hash(w->folder_id).text);
    w->shards.from_copy = w->copy && !w->shards.save.is_final;
}

void shard_writer_save(ShardWriter *w, const Save *save, ShardsWritten *written, void *listener) {
    const double start = clock_now();
    shard_writer_idle(w, true);
    agree_on_save(w, save);
    w->written = written;
    w->listener = listener;
    grad_sync_assemble_weights(w->sync);
    take_from_device(w);
    w->shards.stall = clock_now() - start;
    w->done = false;
    w->running = w->shards.from_copy && pthread_create(&w->thread, NULL, write_shards, w) == 0;
    if (!w->running) write_shards(w);
    grad_sync_release_weights(w->sync);
}

static bool plan_files(ShardWriter *w, Error *error) {
    const Layout *layout = &w->model->layout;
    const Shares owned = w->model->sharding.owned;
    const int64_t most = w->role->config.checkpoint.max_shard_size;
    const int count = weight_file_count(layout, most);
    w->files_per_rank = (size_t)((count + w->ranks - 1) / w->ranks) + 1;
    if (!(w->weight_files = allocate(w->files_per_rank, sizeof *w->weight_files, error)) ||
        !(w->files = allocate((size_t)w->ranks * w->files_per_rank, sizeof *w->files, error)) ||
        !(w->checksums = allocate((size_t)w->ranks, sizeof *w->checksums, error)) ||
        !(w->packed = allocate((size_t)owned.count + 1, sizeof *w->packed, error)))
        return false;
    for (int i = w->rank; i < count; i += w->ranks)
        w->weight_files[w->weight_file_count++] = weight_file_at(layout, most, i);
    for (int64_t i = 0, at = 0; i < owned.count; at += owned.items[i++].count)
        w->packed[i] =
            (Share){.first = owned.items[i].first, .count = owned.items[i].count, .at = at};
    return true;
}

/* A rank may own nothing. */
static size_t copy_bytes(const ShardWriter *w) {
    return checkpoint_copy_bytes(w->model, &w->role->config) + sizeof(float);
}

ShardWriter *shard_writer_open(const Role *role, const Communicator *comm, GradSync *sync,
                               const Model *model, Error *error) {
    ShardWriter *w = allocate(1, sizeof *w, error);
    if (!w) return NULL;
    Device *device = model->parameters.device;
    *w = (ShardWriter){.role = role,
                       .comm = comm,
                       .sync = sync,
                       .model = model,
                       .device = device,
                       .rank = model->sharding.rank,
                       .ranks = model->sharding.ranks,
                       .folder_id = unique_id()};
    w->copy = role->plan.async ? device->ops->allocate_pinned(device, copy_bytes(w)) : NULL;
    w->scalars = device->ops->allocate_pinned(device, sizeof *w->scalars);
    w->updated = device->ops->fence_create(device);
    w->copied = device->ops->fence_create(device);
    if (!w->scalars || (role->plan.async && !w->copy))
        error_set(error, FAILURE,
                  "no memory for a copy of the checkpoint; set checkpoint.async=false");
    else if (plan_files(w, error))
        return w;
    shard_writer_close(w);
    return NULL;
}

void shard_writer_close(ShardWriter *w) {
    if (!w) return;
    shard_writer_idle(w, true);
    w->device->ops->release_pinned(w->device, w->copy, copy_bytes(w));
    w->device->ops->release_pinned(w->device, w->scalars, sizeof *w->scalars);
    w->device->ops->fence_destroy(w->device, w->updated);
    w->device->ops->fence_destroy(w->device, w->copied);
    free(w->weight_files);
    free(w->files);
    free(w->checksums);
    free(w->packed);
    free(w);
}
