#include "trainer/distributed/grad_sync.h"

#include "common/base/process.h"

#include <pthread.h>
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

struct Exchange {
    const World *world;
    Instance *model;
    Device *device;
    const Collectives *nccl; /* NULL on a CPU */
    Fence *computed, *summed;
    int64_t bucket, unsent; /* the matrices below `unsent` have yet to go */

    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    Bucket *queue;
    int64_t queued, done;
    bool started, closing;
};

static void *sum_buckets(void *argument) {
    Exchange *e = argument;
    pthread_mutex_lock(&e->mutex);
    while (!e->closing) {
        if (e->done == e->queued) {
            pthread_cond_wait(&e->changed, &e->mutex);
            continue;
        }
        const Bucket bucket = e->queue[e->done];
        pthread_mutex_unlock(&e->mutex);
        e->world->sum(bucket.values, bucket.count, bucket.doubles);
        pthread_mutex_lock(&e->mutex);
        e->done++;
        pthread_cond_broadcast(&e->changed);
    }
    pthread_mutex_unlock(&e->mutex);
    return NULL;
}

static void submit(Exchange *e, Bucket bucket) {
    const Ops *ops = e->device->ops;
    ops->fence_place(e->device, QUEUE_COMPUTE, e->computed);
    if (e->nccl) {
        ops->fence_follow(e->device, QUEUE_EXCHANGE, e->computed);
        e->nccl->sum(e->device, bucket.values, bucket.count, bucket.doubles);
        return;
    }
    ops->fence_wait(e->device, e->computed);
    pthread_mutex_lock(&e->mutex);
    e->queue[e->queued++] = bucket;
    pthread_cond_broadcast(&e->changed);
    pthread_mutex_unlock(&e->mutex);
}

static void submit_gradients(Exchange *e, int64_t first, int64_t end) {
    submit(e, (Bucket){e->model->parameters->gradients + first, end - first});
}

static void take_finished(void *listener, int64_t offset) {
    Exchange *e = listener;
    if (e->unsent - offset < e->bucket) return;
    submit_gradients(e, offset, e->unsent);
    e->unsent = offset;
}

void exchange_begin(Exchange *e) {
    if (!e) return;
    e->unsent = e->model->layout->matrices;
    e->model->parameters->on_finished = take_finished;
    e->model->parameters->listener = e;
}

void exchange_end(Exchange *e) {
    if (!e) return;
    const Layout *layout = e->model->layout;
    e->model->parameters->on_finished = NULL;
    submit_gradients(e, 0, e->unsent);
    submit_gradients(e, layout->matrices, layout->length);
    /* With these equal everywhere, so is the decision to skip the step. */
    submit(e, (Bucket){&e->model->state->loss_sum, 1, true});
    submit(e, (Bucket){e->model->state->term_sums, LOSS_TERMS, true});
    if (e->nccl) {
        e->device->ops->fence_place(e->device, QUEUE_EXCHANGE, e->summed);
        e->device->ops->fence_follow(e->device, QUEUE_COMPUTE, e->summed);
        return;
    }
    pthread_mutex_lock(&e->mutex);
    while (e->done < e->queued)
        pthread_cond_timedwait(&e->changed, &e->mutex,
                               &(struct timespec){.tv_sec = (time_t)(clock_wall() + PULSE)});
    e->done = e->queued = 0;
    pthread_mutex_unlock(&e->mutex);
}

bool exchange_share(Exchange *e, Error *error) {
    if (!e) return true;
    const Instance *m = e->model;
    void *arrays[] = {m->parameters->weights, m->first_moments, m->second_moments, m->state};
    for (size_t i = 0; i < LENGTH(arrays); i++) {
        const size_t bytes =
            arrays[i] == m->state ? sizeof *m->state : (size_t)m->layout->length * sizeof(float);
        if (e->nccl)
            e->nccl->broadcast(e->device, arrays[i], bytes);
        else
            e->world->broadcast(0, arrays[i], bytes);
    }
    if (!device_finish(e->device, error)) return false;
    parameters_narrow(m->parameters, m->layout);
    return true;
}

/* Joining waits for every rank, so none may try unless all can. */
static bool join_gpus(Exchange *e, Error *error) {
    GroupToken token;
    const char *why = e->nccl->invite(e->device, e->world->rank == 0 ? &token : NULL);
    if (!e->world->least(why == NULL))
        return FAIL(error, BAD_INPUT, "%s", why ? why : "another rank cannot use NCCL");
    e->world->broadcast(0, &token, sizeof token);
    why = e->nccl->join(e->device, &token, e->world->rank, e->world->ranks);
    return !why || FAIL(error, FAILURE, "%s", why);
}

static bool start_thread(Exchange *e, Error *error) {
    e->queue = calloc((size_t)e->model->layout->count + LAST_SUMS, sizeof *e->queue);
    e->started = e->queue && pthread_create(&e->thread, NULL, sum_buckets, e) == 0;
    return e->started || FAIL(error, FAILURE, "cannot start the thread that sums gradients");
}

Exchange *exchange_open(const World *world, Instance *model, Error *error) {
    Exchange *e = malloc(sizeof *e);
    if (!e) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    Device *device = model->parameters->device;
    const int64_t share = model->layout->matrices / FEWEST_BUCKETS;
    *e = (Exchange){world, model, device, device->ops->collectives,
                    .bucket = share < BUCKET ? share : BUCKET};
    e->computed = device->ops->fence_create(device);
    e->summed = device->ops->fence_create(device);
    pthread_mutex_init(&e->mutex, NULL);
    pthread_cond_init(&e->changed, NULL);
    if ((e->nccl ? join_gpus : start_thread)(e, error)) return e;
    exchange_close(e);
    return NULL;
}

void exchange_close(Exchange *e) {
    if (!e) return;
    pthread_mutex_lock(&e->mutex);
    e->closing = true;
    pthread_cond_broadcast(&e->changed);
    pthread_mutex_unlock(&e->mutex);
    if (e->started) pthread_join(e->thread, NULL);
    e->device->ops->fence_destroy(e->device, e->computed);
    e->device->ops->fence_destroy(e->device, e->summed);
    pthread_cond_destroy(&e->changed);
    pthread_mutex_destroy(&e->mutex);
    free(e->queue);
    free(e);
}
