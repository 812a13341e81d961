#include "trainer/data_hasher.h"

#include "common/base/process.h"

#include <math.h>
#include <stdatomic.h>

static const double say_after = 2, patience_when_stopping = 10;

struct Hasher {
    const Role *role;
    Digests *digests;
    pthread_t thread;
    bool started, ok;
    atomic_bool done;
    Error error;
};

static void *hash_data(void *argument) {
    Hasher *h = argument;
    const Plan *plan = &h->role->plan;
    Error later;
    /* Evaluators elsewhere wait for the first, which is the smaller. */
    h->ok = digests_hash(h->digests, DATA_VAL, buffer_text(&plan->val), INT64_MAX, &h->error) &&
            digests_hash(h->digests, DATA_TRAIN, buffer_text(&plan->train), INT64_MAX, &h->error);
    h->ok &= digests_write(h->digests, h->role->folder, h->ok ? &h->error : &later);
    h->done = true;
    return NULL;
}

static bool lacks(Digests *digests, DataKind kind) {
    return digests_lists(digests, kind) && !digests_get(digests, kind);
}

Hasher *hasher_open(const Role *role, Error *error) {
    Hasher *h = malloc(sizeof *h);
    if (!h) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *h = (Hasher){.role = role, .digests = digests_read(role->folder, error), .ok = true};
    if (h->digests) {
        h->done = !lacks(h->digests, DATA_TRAIN) && !lacks(h->digests, DATA_VAL);
        if (h->done) return h;
        h->started = pthread_create(&h->thread, NULL, hash_data, h) == 0;
        if (h->started) return h;
        error_set(error, FAILURE, "cannot start the thread that hashes the data");
    }
    hasher_close(h);
    return NULL;
}

void hasher_close(Hasher *h) {
    if (!h) return;
    if (h->started) {
        digests_cancel(h->digests);
        pthread_join(h->thread, NULL);
    }
    digests_close(h->digests);
    free(h);
}

Digests *hasher_digests(const Hasher *h) {
    return h->digests;
}

bool hasher_check(Hasher *h, Error *error) {
    if (!h->done || h->ok) return true;
    *error = h->error;
    return false;
}

void hasher_await(Hasher *h, int64_t step) {
    double deadline = clock_now() + (double)h->role->config.run.wait_timeout;
    for (double say_at = clock_now() + say_after; !h->done && clock_now() < deadline;) {
        if (stop_requested()) deadline = fmin(deadline, clock_now() + patience_when_stopping);
        if (clock_now() > say_at) {
            metrics_say(h->role->metrics, step,
                        "Waiting for the hash of the data, by which a resume knows it");
            say_at = INFINITY;
        }
        clock_sleep(0.005);
    }
}
