#include "common/base/ordered_map.h"

#include "kernels/cpu/cgroup.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MAX_THREADS = 256 };

typedef struct {
    const OrderedMap *map;
    pthread_mutex_t reading, writing;
    pthread_cond_t turn_changed;
    int64_t read, written;
    bool ended;
    atomic_bool failed;
    Error *error;
} Shared;

static void *run_jobs(void *argument) {
    Shared *shared = argument;
    const OrderedMap *map = shared->map;
    void *job = calloc(1, map->job_size);
    for (Error error;;) {
        pthread_mutex_lock(&shared->reading);
        const bool idle = shared->ended || shared->failed;
        const int64_t number = idle ? -1 : shared->read++;
        bool ok = !idle && (job ? map->read(map->context, job, &shared->ended, &error)
                                : FAIL_MEMORY(&error));
        shared->ended |= !ok;
        pthread_mutex_unlock(&shared->reading);
        if (idle) break;

        ok = ok && map->work(map->context, job, &error);
        pthread_mutex_lock(&shared->writing);
        while (shared->written != number)
            pthread_cond_wait(&shared->turn_changed, &shared->writing);
        if (!shared->failed && !(ok && map->write(map->context, job, &error))) {
            *shared->error = error;
            shared->failed = true;
        }
        shared->written++;
        pthread_cond_broadcast(&shared->turn_changed);
        pthread_mutex_unlock(&shared->writing);
    }
    if (job) map->release(job);
    free(job);
    return NULL;
}

bool ordered_map_run(const OrderedMap *map, Error *error) {
    Shared shared = {.map = map,
                     .reading = PTHREAD_MUTEX_INITIALIZER,
                     .writing = PTHREAD_MUTEX_INITIALIZER,
                     .turn_changed = PTHREAD_COND_INITIALIZER,
                     .error = error};
    cpu_set_t allowed;
    int wanted = map->threads, started = 0;
    if (wanted == 0)
        wanted = sched_getaffinity(0, sizeof allowed, &allowed)
                     ? 1
                     : cgroup_threads("", CPU_COUNT(&allowed));
    pthread_t threads[MAX_THREADS];
    while (started + 1 < wanted && started < MAX_THREADS &&
           pthread_create(&threads[started], NULL, run_jobs, &shared) == 0)
        started++;
    run_jobs(&shared);
    while (started > 0) pthread_join(threads[--started], NULL);
    return !shared.failed;
}
