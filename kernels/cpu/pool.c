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

/* A pool's `state`: the loop's number, whether it may still be joined, and the workers in it. */
#define LOOP_WORKERS 0xffffU
#define LOOP_OPEN 0x10000U
#define LOOP_NUMBER 0x20000U

/* Enough to span the gap between two loops. */
enum { YIELDS_BEFORE_SLEEP = 400 };

/* A thread starts on the same slice of every loop, so its rows tend to be in its own cache. */
typedef struct {
    alignas(64) _Atomic int64_t next;
    int64_t end;
    Pool *pool;
    float *scratch;
    pthread_t thread;
} PoolThread;

struct Pool {
    _Atomic uint64_t state;
    atomic_int sleepers;
    atomic_bool closing;
    PoolTask *task;
    const void *argument;
    int64_t items, chunk_size;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    int threads, started;
    PoolThread workers[]; /* the first is the caller */
};

static void wake_sleepers(Pool *pool) {
    if (atomic_load(&pool->sleepers) == 0) return;
    pthread_mutex_lock(&pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->changed);
}

/* Returns the state once it differs from `seen`. Yielding, unlike spinning, gives the core to an
 * evaluator or a loader that wants it. */
static uint64_t await_change(Pool *pool, uint64_t seen) {
    for (int i = 0; i < YIELDS_BEFORE_SLEEP; i++) {
        uint64_t state = atomic_load(&pool->state);
        if (state != seen) return state;
        sched_yield();
    }
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->state) == seen) pthread_cond_wait(&pool->changed, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
    return atomic_load(&pool->state);
}

/* Works through this thread's slice, then through what is left of the others'. */
static void run_chunks(PoolThread *self) {
    Pool *pool = self->pool;
    for (int i = 0; i < pool->threads; i++) {
        PoolThread *owner = &pool->workers[(self - pool->workers + i) % pool->threads];
        while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
            int64_t index = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
            Chunk chunk = {
                .index = index, .first = index * pool->chunk_size, .scratch = self->scratch};
            const int64_t left = pool->items - chunk.first;
            chunk.end = chunk.first + (left < pool->chunk_size ? left : pool->chunk_size);
            if (index < owner->end) pool->task(pool->argument, chunk);
            if (self == pool->workers) heartbeat();
        }
    }
}

static void *thread_main(void *argument) {
    PoolThread *self = argument;
    Pool *pool = self->pool;
    flush_subnormals();
    uint64_t state = 0, finished = 0;
    while (!atomic_load(&pool->closing)) {
        if (!(state & LOOP_OPEN) || state / LOOP_NUMBER == finished) {
            state = await_change(pool, state);
        } else if (atomic_compare_exchange_weak(&pool->state, &state, state + 1)) {
            finished = state / LOOP_NUMBER;
            run_chunks(self);
            state = atomic_fetch_sub(&pool->state, 1) - 1;
            if (!(state & (LOOP_OPEN | LOOP_WORKERS))) wake_sleepers(pool);
        }
    }
    return NULL;
}

void pool_run(Pool *pool, int64_t items, int64_t chunk_size, PoolTask *task, const void *argument) {
    const int64_t count = (items + chunk_size - 1) / chunk_size;
    unsigned mode = flush_subnormals();
    pool->task = task;
    pool->argument = argument;
    pool->items = items;
    pool->chunk_size = chunk_size;
    for (int i = 0; i < pool->threads; i++) {
        atomic_store_explicit(&pool->workers[i].next, count * i / pool->threads,
                              memory_order_relaxed);
        pool->workers[i].end = count * (i + 1) / pool->threads;
    }
    if (count > 1) {
        atomic_fetch_add(&pool->state, LOOP_NUMBER + LOOP_OPEN);
        wake_sleepers(pool);
    }
    run_chunks(&pool->workers[0]);
    uint64_t state = atomic_fetch_and(&pool->state, ~(uint64_t)LOOP_OPEN) & ~(uint64_t)LOOP_OPEN;
    while (state & LOOP_WORKERS) state = await_change(pool, state);
    restore_subnormals(mode);
}

Pool *pool_create(int threads, size_t scratch_floats) {
    const size_t bytes = sizeof(Pool) + (size_t)threads * sizeof(PoolThread);
    Pool *pool = aligned_alloc(alignof(Pool), bytes);
    if (!pool) return NULL;
    memset(pool, 0, bytes);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->changed, NULL);
    pool->threads = threads;
    for (; pool->started < threads; pool->started++) {
        PoolThread *worker = &pool->workers[pool->started];
        worker->pool = pool;
        worker->scratch = aligned_alloc(64, scratch_floats * sizeof(float));
        if (!worker->scratch || (pool->started > 0 &&
                                 pthread_create(&worker->thread, NULL, thread_main, worker) != 0)) {
            pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_destroy(Pool *pool) {
    if (!pool) return;
    atomic_store(&pool->closing, true);
    atomic_fetch_add(&pool->state, LOOP_NUMBER);
    wake_sleepers(pool);
    for (int i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    for (int i = 0; i < pool->threads; i++) free(pool->workers[i].scratch);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}
