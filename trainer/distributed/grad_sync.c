#include "trainer/distributed/grad_sync.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/base/thread.h"

#include <stdlib.h>
#include <time.h>

/* A bucket is 25 MB, as in PyTorch, or a small model's share. Two more hold the rest of the
 * gradient, and two the losses. */
enum { BUCKET = 25 << 18, FEWEST_BUCKETS = 8, LAST_SUMS = 4 };

typedef struct {
    void *values;
    int64_t count;
    bool doubles;
} Bucket;

struct GradSync {
    const Communicator *comm;
    Model *model;
    Device *device;
    const Collectives *nccl; /* NULL on a CPU */
    Fence *computed, *summed;
    int64_t bucket, unsent; /* the matrices below `unsent` have yet to go */

    Thread thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    Bucket *queue;
    int64_t queued, done;
    bool closing;
};

static void *sum_buckets(void *argument) {
    GradSync *s = argument;
    pthread_mutex_lock(&s->mutex);
    while (!s->closing) {
        if (s->done == s->queued) {
            pthread_cond_wait(&s->changed, &s->mutex);
            continue;
        }
        const Bucket bucket = s->queue[s->done];
        pthread_mutex_unlock(&s->mutex);
        const Slice all = {.count = bucket.count};
        if (bucket.doubles) {
            s->comm->sum(bucket.values, bucket.count);
        } else {
            s->comm->reduce_slices(bucket.values, &all, 1);
            s->comm->gather_slices(bucket.values, sizeof(float), &all, 1);
        }
        pthread_mutex_lock(&s->mutex);
        s->done++;
        pthread_cond_broadcast(&s->changed);
    }
    pthread_mutex_unlock(&s->mutex);
    return NULL;
}

/* The next collective sees what has been computed so far. */
static void follow_compute(GradSync *s) {
    const Ops *ops = s->device->ops;
    ops->fence_place(s->device, QUEUE_COMPUTE, s->computed);
    if (s->nccl)
        ops->fence_follow(s->device, QUEUE_COLLECTIVE, s->computed);
    else
        ops->fence_wait(s->device, s->computed);
}

/* And on a GPU, the other way round. */
static void follow_collectives(GradSync *s) {
    s->device->ops->fence_place(s->device, QUEUE_COLLECTIVE, s->summed);
    s->device->ops->fence_follow(s->device, QUEUE_COMPUTE, s->summed);
}

static void submit(GradSync *s, Bucket bucket) {
    follow_compute(s);
    if (s->nccl) {
        s->nccl->sum(s->device, bucket.values, bucket.count, bucket.doubles);
        return;
    }
    LOCK_UNTIL_RETURN(&s->mutex);
    s->queue[s->queued++] = bucket;
    pthread_cond_broadcast(&s->changed);
}

static void submit_gradients(GradSync *s, int64_t first, int64_t end) {
    submit(s, (Bucket){.values = s->model->parameters.gradients + first, .count = end - first});
}

static void send_finished_bucket(void *listener, int64_t offset) {
    GradSync *s = listener;
    if (s->unsent - offset < s->bucket) return;
    submit_gradients(s, offset, s->unsent);
    s->unsent = offset;
}

void grad_sync_begin(GradSync *s) {
    if (!s) return;
    s->unsent = s->model->layout.decay_end;
    s->model->parameters.on_gradients = send_finished_bucket;
    s->model->parameters.listener = s;
}

void grad_sync_end(GradSync *s) {
    if (!s) return;
    const Layout *layout = &s->model->layout;
    s->model->parameters.on_gradients = NULL;
    submit_gradients(s, 0, s->unsent);
    submit_gradients(s, layout->decay_end, layout->trainable_end);
    /* With these equal everywhere, so is the decision to skip the step. */
    submit(s, (Bucket){.values = &s->model->state->loss_sum, .count = 1, .doubles = true});
    submit(s, (Bucket){.values = s->model->state->term_sums, .count = LOSS_TERMS, .doubles = true});
    if (s->nccl) {
        follow_collectives(s);
        return;
    }
    LOCK_UNTIL_RETURN(&s->mutex);
    while (s->done < s->queued)
        pthread_cond_timedwait(&s->changed, &s->mutex,
                               &(struct timespec){.tv_sec = (time_t)(clock_wall() + HEARTBEAT)});
    s->done = s->queued = 0;
}

void grad_sync_all_gather(GradSync *s, void *memory, size_t bytes_per_rank) {
    if (!s) return;
    follow_compute(s);
    if (!s->nccl) {
        s->comm->all_gather(COMM_TENSORS, memory, bytes_per_rank);
        return;
    }
    s->nccl->all_gather(s->device, memory, bytes_per_rank);
    follow_collectives(s);
}

static void broadcast(const GradSync *s, void *values, int64_t count, size_t size) {
    if (count == 0) return;
    if (s->nccl)
        s->nccl->broadcast(s->device, values, (size_t)count * size);
    else
        s->comm->broadcast(COMM_TENSORS, 0, values, (size_t)count * size);
}

bool grad_sync_broadcast(GradSync *s, Error *error) {
    if (!s) return true;
    const Model *m = s->model;
    const Parameters *p = &m->parameters;
    broadcast(s, p->weights, p->float_end, sizeof(float));
    broadcast(s, compute_weights_at(p, p->float_end), m->layout.length - p->float_end,
              s->device->element_size);
    for (int i = 0; i < MOMENTS; i++)
        broadcast(s, m->optimizer_state.moments[i], m->layout.trainable_end, sizeof(float));
    broadcast(s, m->state, 1, sizeof *m->state);
    if (!device_finish(s->device, error)) return false;
    parameters_cast(p);
    return true;
}

/* Joining waits for every rank, so none may try unless all can. */
static bool join_gpus(GradSync *s, Error *error) {
    UniqueId token;
    const char *why = s->nccl->get_unique_id(s->device, s->comm->rank == 0 ? &token : NULL);
    if (!s->comm->allreduce_min(COMM_CONTROL, why == NULL))
        return FAIL(error, BAD_INPUT, "%s", why ? why : "another rank cannot use NCCL");
    s->comm->broadcast(COMM_CONTROL, 0, &token, sizeof token);
    why = s->nccl->join(s->device, &token, s->comm->rank, s->comm->ranks);
    return !why || FAIL(error, FAILURE, "%s", why);
}

static bool start_thread(GradSync *s, Error *error) {
    s->queue = allocate((size_t)s->model->layout.count + LAST_SUMS, sizeof *s->queue, error);
    return s->queue && thread_start(&s->thread, sum_buckets, s, "sums gradients", error);
}

GradSync *grad_sync_open(const Communicator *comm, Model *model, Error *error) {
    GradSync *s = allocate(1, sizeof *s, error);
    if (!s) return NULL;
    Device *device = model->parameters.device;
    const int64_t share = model->layout.decay_end / FEWEST_BUCKETS;
    *s = (GradSync){.comm = comm,
                    .model = model,
                    .device = device,
                    .nccl = device->ops->collectives,
                    .bucket = share < BUCKET ? share : BUCKET};
    s->computed = device->ops->fence_create(device);
    s->summed = device->ops->fence_create(device);
    pthread_mutex_init(&s->mutex, NULL);
    pthread_cond_init(&s->changed, NULL);
    if ((s->nccl ? join_gpus : start_thread)(s, error)) return s;
    grad_sync_close(s);
    return NULL;
}

void grad_sync_close(GradSync *s) {
    if (!s) return;
    pthread_mutex_lock(&s->mutex);
    s->closing = true;
    pthread_cond_broadcast(&s->changed);
    pthread_mutex_unlock(&s->mutex);
    thread_join(&s->thread);
    s->device->ops->fence_destroy(s->device, s->computed);
    s->device->ops->fence_destroy(s->device, s->summed);
    pthread_cond_destroy(&s->changed);
    pthread_mutex_destroy(&s->mutex);
    free(s->queue);
    free(s);
}
