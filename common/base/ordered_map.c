#include "common/base/ordered_map.h"

#include "kernels/cpu/cgroup.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

enum { MAX_THREADS = 256 };

typedef struct {
    const Crew *crew;
    pthread_mutex_t reading, writing;
    pthread_cond_t turned;
    int64_t read, written;
    bool ended;
    atomic_bool failed;
    Error *error;
} Team;

static void *run_jobs(void *argument) {
    Team *t = argument;
    const Crew *r = t->crew;
    void *job = calloc(1, r->job_size);
    for (Error error;;) {
        pthread_mutex_lock(&t->reading);
        const bool idle = t->ended || t->failed;
        const int64_t number = idle ? -1 : t->read++;
        bool ok =
            !idle && (job ? r->read(r->context, job, &t->ended, &error) : FAIL_MEMORY(&error));
        t->ended |= !ok;
        pthread_mutex_unlock(&t->reading);
        if (idle) break;

        ok = ok && r->work(r->context, job, &error);
        pthread_mutex_lock(&t->writing);
        while (t->written != number) pthread_cond_wait(&t->turned, &t->writing);
        if (!t->failed && !(ok && r->write(r->context, job, &error))) {
            *t->error = error;
            t->failed = true;
        }
        t->written++;
        pthread_cond_broadcast(&t->turned);
        pthread_mutex_unlock(&t->writing);
    }
    if (job) r->release(job);
    free(job);
    return NULL;
}

bool crew_run(const Crew *crew, Error *error) {
    Team team = {crew, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
                 PTHREAD_COND_INITIALIZER, .error = error};
    cpu_set_t allowed;
    int wanted = crew->threads, started = 0;
    if (wanted == 0)
        wanted = sched_getaffinity(0, sizeof allowed, &allowed)
                     ? 1
                     : cgroup_threads("", CPU_COUNT(&allowed));
    pthread_t helpers[MAX_THREADS];
    while (started + 1 < wanted && started < MAX_THREADS &&
           pthread_create(&helpers[started], NULL, run_jobs, &team) == 0)
        started++;
    run_jobs(&team);
    while (started > 0) pthread_join(helpers[--started], NULL);
    return !team.failed;
}
