#include "kernels/cpu/pool.h"

#include "kernels/heartbeat.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>
/* Decaying moments and softmax tails turn subnormal, which costs Intel cores 100 cycles each. */
static unsigned flush_subnormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040U);
    return mode;
}
static void restore_subnormals(unsigned mode) {
    _mm_setcsr(mode);
}
#else
static unsigned flush_subnormals(void) {
    return 0;
}
static void restore_subnormals(unsigned mode) {
    (void)mode;
}
#endif

/* `gate` holds the loop's number, whether it may still be joined, and the workers inside it. */
#define GATE_INSIDE 0xffffU
#define GATE_OPEN 0x10000U
#define GATE_LOOP 0x20000U

/* Yields before a waiting thread sleeps: enough to span the gap between two loops. */
enum { PATIENCE = 400 };

/* A thread starts on the same slice of every loop, so its rows tend to be in its own cache. */
typedef struct {
    alignas(64) _Atomic int64_t next;
    int64_t end;
    Pool *pool;
    float *scratch;
    pthread_t thread;
} Worker;

struct Pool {
    _Atomic uint64_t gate;
    atomic_int sleepers;
    atomic_bool closing;
    PoolTask *task;
    const void *argument;
    pthread_mutex_t mutex;
    pthread_cond_t moved;
    int threads, started;
    Worker *workers; /* the first is the caller */
};

static void wake_sleepers(Pool *pool) {
    if (atomic_load(&pool->sleepers) == 0) return;
    pthread_mutex_lock(&pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->moved);
}

/* Returns the gate once it differs from `seen`. Yielding, unlike spinning, gives the core to an
 * evaluator or a loader that wants it. */
static uint64_t await_change(Pool *pool, uint64_t seen) {
    for (int i = 0; i < PATIENCE; i++) {
        uint64_t gate = atomic_load(&pool->gate);
        if (gate != seen) return gate;
        sched_yield();
    }
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->gate) == seen) pthread_cond_wait(&pool->moved, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
    return atomic_load(&pool->gate);
}

/* Works through this thread's slice, then through what is left of the others'. */
static void take_tasks(Worker *self) {
    Pool *pool = self->pool;
    for (int i = 0; i < pool->threads; i++) {
        Worker *owner = &pool->workers[(self - pool->workers + i) % pool->threads];
        while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
            int64_t index = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
            if (index < owner->end) pool->task(pool->argument, index, self->scratch);
            if (self == pool->workers) pulse();
        }
    }
}

static void *work(void *argument) {
    Worker *self = argument;
    Pool *pool = self->pool;
    flush_subnormals();
    uint64_t gate = 0, finished = 0;
    while (!atomic_load(&pool->closing)) {
        if (!(gate & GATE_OPEN) || gate / GATE_LOOP == finished) {
            gate = await_change(pool, gate);
        } else if (atomic_compare_exchange_weak(&pool->gate, &gate, gate + 1)) {
            finished = gate / GATE_LOOP;
            take_tasks(self);
            gate = atomic_fetch_sub(&pool->gate, 1) - 1;
            if (!(gate & (GATE_OPEN | GATE_INSIDE))) wake_sleepers(pool);
        }
    }
    return NULL;
}

void pool_run(Pool *pool, int64_t count, PoolTask *task, const void *argument) {
    unsigned mode = flush_subnormals();
    pool->task = task;
    pool->argument = argument;
    for (int i = 0; i < pool->threads; i++) {
        atomic_store_explicit(&pool->workers[i].next, count * i / pool->threads,
                              memory_order_relaxed);
        pool->workers[i].end = count * (i + 1) / pool->threads;
    }
    if (count > 1) {
        atomic_fetch_add(&pool->gate, GATE_LOOP + GATE_OPEN);
        wake_sleepers(pool);
    }
    take_tasks(&pool->workers[0]);
    uint64_t gate = atomic_fetch_and(&pool->gate, ~(uint64_t)GATE_OPEN) & ~(uint64_t)GATE_OPEN;
    while (gate & GATE_INSIDE) gate = await_change(pool, gate);
    restore_subnormals(mode);
}

Pool *pool_create(int threads, size_t scratch_floats) {
    Pool *pool = calloc(1, sizeof *pool);
    Worker *workers = aligned_alloc(alignof(Worker), (size_t)threads * sizeof *workers);
    if (!pool || !workers) {
        free(pool);
        free(workers);
        return NULL;
    }
    memset(workers, 0, (size_t)threads * sizeof *workers);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->moved, NULL);
    pool->threads = threads;
    pool->workers = workers;
    for (; pool->started < threads; pool->started++) {
        Worker *worker = &workers[pool->started];
        worker->pool = pool;
        worker->scratch = aligned_alloc(64, scratch_floats * sizeof(float));
        if (!worker->scratch ||
            (pool->started > 0 && pthread_create(&worker->thread, NULL, work, worker) != 0)) {
            pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_destroy(Pool *pool) {
    if (!pool) return;
    atomic_store(&pool->closing, true);
    atomic_fetch_add(&pool->gate, GATE_LOOP);
    wake_sleepers(pool);
    for (int i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    for (int i = 0; i < pool->threads; i++) free(pool->workers[i].scratch);
    pthread_cond_destroy(&pool->moved);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->workers);
    free(pool);
}
