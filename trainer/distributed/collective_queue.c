#include "trainer/distributed/collective_queue.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/base/thread.h"
#include "trainer/distributed/platform.h"
#include "trainer/distributed/process_group.h"
#include "trainer/distributed/watchdog.h"

#include <assert.h>
#include <stdlib.h>
#include <time.h>

/* Collective n lives in slot n % capacity. */
typedef struct {
    Collective collective;
    Fence *ended; /* on a GPU */
} Slot;

/* A GPU's waits in one step, each timed from before to after. */
typedef struct {
    Fence **fences; /* [capacity, 2] */
    int64_t count;
} Stalls;

struct CollectiveQueue {
    const Communicator *comm;
    Device *device;
    const Collectives *nccl; /* NULL on a CPU */
    Slot *slots;
    int64_t capacity, submitted, awaited;
    Fence *computed;
    double waited;
    Stalls stalls, earlier_stalls;

    Thread thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    int64_t done;
    bool closing;
};

static void run_by_mpi(const Communicator *comm, Collective c) {
    switch (c.kind) {
    case REDUCE_SLICES: comm->reduce_slices(c.values, c.slices, c.count); break;
    case GATHER_SLICES: comm->gather_slices(c.values, c.bytes, c.slices, c.count); break;
    case SUM_DOUBLES: comm->sum(c.values, c.count); break;
    case ALL_GATHER: comm->all_gather(COMM_TENSORS, c.values, c.bytes); break;
    case BROADCAST: comm->broadcast(COMM_TENSORS, 0, c.values, c.bytes); break;
    }
}

static void run_by_nccl(const Collectives *nccl, Device *device, Collective c) {
    switch (c.kind) {
    case REDUCE_SLICES: nccl->reduce_slices(device, c.values, c.slices, c.count); break;
    case GATHER_SLICES: nccl->gather_slices(device, c.values, c.bytes, c.slices, c.count); break;
    case SUM_DOUBLES: nccl->sum(device, c.values, c.count); break;
    case ALL_GATHER: nccl->all_gather(device, c.values, c.bytes); break;
    case BROADCAST: nccl->broadcast(device, c.values, c.bytes); break;
    }
}

static void *run_collectives(void *argument) {
    CollectiveQueue *q = argument;
    pthread_mutex_lock(&q->mutex);
    while (!q->closing) {
        if (q->done == q->submitted) {
            pthread_cond_wait(&q->changed, &q->mutex);
            continue;
        }
        const Collective next = q->slots[(q->done + 1) % q->capacity].collective;
        pthread_mutex_unlock(&q->mutex);
        run_by_mpi(q->comm, next);
        pthread_mutex_lock(&q->mutex);
        q->done++;
        pthread_cond_broadcast(&q->changed);
    }
    pthread_mutex_unlock(&q->mutex);
    return NULL;
}

int64_t collective_submit(CollectiveQueue *q, Collective collective) {
    const Ops *ops = q->device->ops;
    assert(q->submitted - q->awaited < q->capacity);
    Slot *slot = &q->slots[(q->submitted + 1) % q->capacity];
    ops->fence_place(q->device, QUEUE_COMPUTE, q->computed);
    if (q->nccl) {
        ops->fence_follow(q->device, QUEUE_COLLECTIVE, q->computed);
        run_by_nccl(q->nccl, q->device, collective);
        ops->fence_place(q->device, QUEUE_COLLECTIVE, slot->ended);
        return ++q->submitted;
    }
    ops->fence_wait(q->device, q->computed);
    LOCK_UNTIL_RETURN(&q->mutex);
    slot->collective = collective;
    pthread_cond_broadcast(&q->changed);
    return ++q->submitted;
}

static void await_nccl(CollectiveQueue *q, int64_t number) {
    const Ops *ops = q->device->ops;
    Fence **timed = q->stalls.count < q->capacity ? &q->stalls.fences[2 * q->stalls.count++] : NULL;
    if (timed) ops->fence_place(q->device, QUEUE_COMPUTE, timed[0]);
    ops->fence_follow(q->device, QUEUE_COMPUTE, q->slots[number % q->capacity].ended);
    if (timed) ops->fence_place(q->device, QUEUE_COMPUTE, timed[1]);
}

static void await_mpi(CollectiveQueue *q, int64_t number) {
    const double start = clock_now();
    LOCK_UNTIL_RETURN(&q->mutex);
    while (q->done < number)
        pthread_cond_timedwait(&q->changed, &q->mutex,
                               &(struct timespec){.tv_sec = (time_t)(clock_wall() + HEARTBEAT)});
    q->waited += clock_now() - start;
}

void collective_await(CollectiveQueue *q, int64_t number) {
    if (number <= q->awaited) return;
    (q->nccl ? await_nccl : await_mpi)(q, number);
    q->awaited = number;
}

void collective_await_all(CollectiveQueue *q) {
    collective_await(q, q->submitted);
}

/* The host runs only one step ahead, so it need not wait for the stalls of the step before that. */
void collective_queue_next_step(CollectiveQueue *q) {
    Device *device = q->device;
    const Stalls past = q->earlier_stalls;
    if (past.count > 0 && !device->ops->fence_wait(device, past.fences[2 * past.count - 1]))
        for (Fence **pair = past.fences; pair < past.fences + 2 * past.count; pair += 2)
            q->waited += device->ops->timers->seconds(device, pair[0], pair[1]);
    q->earlier_stalls = q->stalls;
    q->stalls = (Stalls){.fences = past.fences};
}

double collective_queue_waited(const CollectiveQueue *q) {
    return q->waited;
}

static bool create_fences(CollectiveQueue *q, Error *error) {
    Device *device = q->device;
    Stalls *const both[] = {&q->stalls, &q->earlier_stalls};
    for (int64_t i = 0; i < q->capacity; i++) q->slots[i].ended = device->ops->fence_create(device);
    for (size_t s = 0; s < LENGTH(both); s++) {
        Fence **fences = both[s]->fences =
            allocate(2 * (size_t)q->capacity, sizeof(Fence *), error);
        if (!fences) return false;
        for (int64_t i = 0; i < 2 * q->capacity; i++)
            fences[i] = device->ops->timers->create(device);
    }
    return true;
}

/* Joining waits for every rank, so none may try unless all can. */
static bool join_gpus(CollectiveQueue *q, bool ready, Error *error) {
    UniqueId token;
    const char *why = q->nccl->get_unique_id(q->device, q->comm->rank == 0 ? &token : NULL);
    ready = ready && (!why || FAIL(error, BAD_INPUT, "%s", why));
    if (!ranks_all_ok(q->comm, COMM_CONTROL, ready, error) ||
        !platform_compare(q->comm, q->device, error))
        return false;
    q->comm->broadcast(COMM_CONTROL, 0, &token, sizeof token);
    watchdog_watch_gpu(q->nccl);
    why = q->nccl->join(q->device, &token, q->comm->rank, q->comm->ranks);
    if (!why) return true;
    error_set(error, FAILURE, "%s", why);
    watchdog_fail(error);
}

CollectiveQueue *collective_queue_open(const Communicator *comm, Device *device, int64_t capacity,
                                       Error *error) {
    CollectiveQueue *q = allocate(1, sizeof *q, error);
    if (!q) return NULL;
    *q = (CollectiveQueue){.comm = comm,
                           .device = device,
                           .nccl = device->ops->collectives,
                           .slots = allocate((size_t)capacity, sizeof *q->slots, error),
                           .capacity = capacity,
                           .computed = device->ops->fence_create(device)};
    pthread_mutex_init(&q->mutex, NULL);
    pthread_cond_init(&q->changed, NULL);
    if (q->nccl ? join_gpus(q, q->slots && create_fences(q, error), error)
                : q->slots && thread_start(&q->thread, run_collectives, q, "sums gradients", error))
        return q;
    collective_queue_close(q);
    return NULL;
}

static void free_stalls(const CollectiveQueue *q, Stalls stalls) {
    for (int64_t i = 0; stalls.fences && i < 2 * q->capacity; i++)
        q->device->ops->fence_destroy(q->device, stalls.fences[i]);
    free(stalls.fences);
}

void collective_queue_close(CollectiveQueue *q) {
    if (!q) return;
    pthread_mutex_lock(&q->mutex);
    q->closing = true;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->mutex);
    thread_join(&q->thread);
    for (int64_t i = 0; q->nccl && q->slots && i < q->capacity; i++)
        q->device->ops->fence_destroy(q->device, q->slots[i].ended);
    free_stalls(q, q->stalls);
    free_stalls(q, q->earlier_stalls);
    q->device->ops->fence_destroy(q->device, q->computed);
    pthread_cond_destroy(&q->changed);
    pthread_mutex_destroy(&q->mutex);
    free(q->slots);
    free(q);
}
