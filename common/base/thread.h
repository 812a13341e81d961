/* Background threads, and their locks. An owner tells its thread to end, and then joins it. */
#pragma once

#include "common/base/error.h"

#include <pthread.h>

/* Starts as {0}. */
typedef struct {
    pthread_t id;
    bool running;
} Thread;

/* `job` completes the message "cannot start the thread that ...". */
static inline bool thread_start(Thread *thread, void *(*run)(void *), void *argument,
                                const char *job, Error *error) {
    thread->running = pthread_create(&thread->id, NULL, run, argument) == 0;
    return thread->running || FAIL(error, FAILURE, "cannot start the thread that %s", job);
}

/* Does nothing for one that is not running. */
static inline void thread_join(Thread *thread) {
    if (thread->running) pthread_join(thread->id, NULL);
    thread->running = false;
}

static inline void unlock_held(pthread_mutex_t *const *held) {
    pthread_mutex_unlock(*held);
}

#define LOCK_UNTIL_RETURN(mutex)                                                                   \
    SCOPED(unlock_held) pthread_mutex_t *const held_mutex = (mutex);                               \
    pthread_mutex_lock(held_mutex)
