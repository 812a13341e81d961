#include "trainer/distributed/grad_sync.h"

#include "common/base/allocate.h"
#include "trainer/distributed/collective_queue.h"

#include <stdlib.h>

/* Besides two for each bucket: those of the vectors and the losses, or of the first broadcast. */
enum { OTHER_COLLECTIVES = 4 };

struct GradSync {
    Model *model;
    Device *device;
    const Sharding *sharding;
    CollectiveQueue *queue;
    bool whole_gradient;
    bool updated;          /* each rank's weights are new only where it owns them */
    int64_t unsent;        /* the buckets whose gradient has yet to go, which are the first */
    int64_t arrived;       /* those whose weights a pass may read, likewise */
    int64_t before_gather; /* the number of the collective before that of the first one's weights */
};

static int64_t gather(GradSync *s, const Bucket *bucket, void *values, size_t element_size) {
    return collective_submit(s->queue, (Collective){.kind = GATHER_SLICES,
                                                    .values = values,
                                                    .bytes = element_size,
                                                    .slices = bucket->slices,
                                                    .count = bucket->slice_count});
}

static void await_weights(void *listener, int64_t end) {
    GradSync *s = listener;
    const Sharding *sharding = s->sharding;
    while (s->arrived < sharding->bucket_count && sharding->buckets[s->arrived].first < end)
        s->arrived++;
    collective_await(s->queue, s->before_gather + s->arrived);
    if (s->arrived == sharding->bucket_count) s->model->parameters.before_weights = NULL;
}

/* In the compute type, which on a GPU halves the bytes. */
static void gather_weights(GradSync *s) {
    Parameters *p = &s->model->parameters;
    if (!s->updated) return;
    s->updated = false;
    s->arrived = 0;
    p->before_weights = await_weights;
    for (int64_t i = 0; i < s->sharding->bucket_count; i++) {
        const int64_t number =
            gather(s, &s->sharding->buckets[i],
                   p->compute_weights ? p->compute_weights : p->weights, s->device->element_size);
        s->before_gather = number - i - 1;
    }
}

void grad_sync_begin_step(GradSync *s, bool whole_gradient) {
    if (!s) return;
    s->whole_gradient = whole_gradient || !s->sharding->sharded;
    collective_queue_next_step(s->queue);
    gather_weights(s);
}

void grad_sync_all_gather(GradSync *s, void *memory, size_t bytes_per_rank) {
    if (!s) return;
    collective_submit(s->queue,
                      (Collective){.kind = ALL_GATHER, .values = memory, .bytes = bytes_per_rank});
    collective_await_all(s->queue);
}

static void sum_bucket(GradSync *s, const Bucket *bucket, bool for_all) {
    float *gradients = s->model->parameters.gradients;
    if (bucket->slice_count == 0) return;
    collective_submit(s->queue, (Collective){.kind = REDUCE_SLICES,
                                             .values = gradients,
                                             .slices = bucket->slices,
                                             .count = bucket->slice_count});
    if (for_all) gather(s, bucket, gradients, sizeof *gradients);
}

static void sum_finished_buckets(void *listener, int64_t offset) {
    GradSync *s = listener;
    const Bucket *buckets = s->sharding->buckets;
    while (s->unsent > 0 && buckets[s->unsent - 1].first >= offset)
        sum_bucket(s, &buckets[--s->unsent], s->whole_gradient);
}

void grad_sync_begin_backward(GradSync *s) {
    if (!s) return;
    s->unsent = s->sharding->bucket_count;
    s->model->parameters.on_gradients = sum_finished_buckets;
}

void grad_sync_end_step(GradSync *s) {
    if (!s) return;
    Model *m = s->model;
    const Shares owned = s->sharding->owned;
    m->parameters.on_gradients = NULL;
    sum_finished_buckets(s, 0);
    sum_bucket(s, &s->sharding->vectors, true);
    collective_await_all(s->queue);
    for (const Share *share = owned.items; share < owned.items + owned.count; share++)
        s->device->ops->sum_squares(s->device,
                                    &(SumSquares){.count = share->count,
                                                  .values = m->parameters.gradients + share->first,
                                                  .total = &m->state->gradient_squares});
    /* With these equal everywhere, so are the clipping and the decision to skip the step. */
    collective_submit(s->queue,
                      (Collective){.kind = SUM_DOUBLES, .values = m->state, .count = STEP_SUMS});
    collective_await_all(s->queue);
    s->updated = s->sharding->sharded;
}

/* Between the masters and their places among the whole matrices. */
static void copy_masters(const GradSync *s, bool to_whole) {
    const Parameters *p = &s->model->parameters;
    const Shares held = s->sharding->held;
    for (const Share *share = held.items; share < held.items + held.count; share++) {
        if (!among_masters(p, share->first)) continue;
        float *whole = p->gradients + share->first, *master = p->masters + share->at;
        s->device->ops->copy(s->device, to_whole ? whole : master, to_whole ? master : whole,
                             (size_t)share->count * sizeof *master);
    }
}

void grad_sync_assemble_weights(GradSync *s) {
    if (!s) return;
    Parameters *p = &s->model->parameters;
    gather_weights(s);
    copy_masters(s, true);
    for (int64_t i = 0; p->masters && s->sharding->sharded && i < s->sharding->bucket_count; i++)
        gather(s, &s->sharding->buckets[i], p->gradients, sizeof(float));
    collective_await_all(s->queue);
    p->before_weights = NULL;
}

/* A gradient that no pass writes, such as a frozen tensor's, must be zero. */
void grad_sync_release_weights(GradSync *s) {
    const Parameters *p = s ? &s->model->parameters : NULL;
    if (p && p->masters)
        s->device->ops->clear(s->device, p->gradients, (size_t)p->float_first * sizeof(float));
}

static void broadcast(const GradSync *s, void *values, int64_t count, size_t size) {
    if (count > 0)
        collective_submit(
            s->queue,
            (Collective){.kind = BROADCAST, .values = values, .bytes = (size_t)count * size});
}

bool grad_sync_broadcast(GradSync *s, Error *error) {
    if (!s) return true;
    const Model *m = s->model;
    const Parameters *p = &m->parameters;
    broadcast(s, p->gradients, p->float_first, sizeof(float));
    broadcast(s, p->weights, p->float_end - p->float_first, sizeof(float));
    broadcast(s, compute_weights_at(p, p->float_end), m->layout.length - p->float_end,
              s->device->element_size);
    broadcast(s, m->state, 1, sizeof *m->state);
    collective_await_all(s->queue);
    parameters_cast(p);
    copy_masters(s, false);
    if (p->masters)
        s->device->ops->cast(
            s->device,
            &(Cast){.count = p->float_first, .from = p->gradients, .to = p->compute_weights});
    grad_sync_release_weights(s);
    return device_finish(s->device, error);
}

double grad_sync_waited(const GradSync *s) {
    return s ? collective_queue_waited(s->queue) : 0;
}

GradSync *grad_sync_open(const Communicator *comm, Model *model, Error *error) {
    GradSync *s = allocate(1, sizeof *s, error);
    if (!s) return NULL;
    *s = (GradSync){
        .model = model, .device = model->parameters.device, .sharding = &model->sharding};
    model->parameters.listener = s;
    s->queue = collective_queue_open(comm, s->device,
                                     2 * s->sharding->bucket_count + OTHER_COLLECTIVES, error);
    if (s->queue) return s;
    free(s);
    return NULL;
}

void grad_sync_close(GradSync *s) {
    if (s) collective_queue_close(s->queue);
    free(s);
}
