#include "trainer/door.h"

#include "common/base/process.h"
#include "common/checkpoint/model.h"
#include "common/run/tasks.h"

#include <math.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MAX_GUESTS = 1024 };

/* Seconds in which every waiting guest has reconnected and asked. */
static const double roll_call = 2;

struct Door {
    const Role *role;
    Link link;
    Model setup;
    Buffer pipeline;
    Peer guests[MAX_GUESTS]; /* the latest */
    int64_t arrivals;
    double opened;

    pthread_t thread;
    bool started;
    int bell;
    atomic_bool closing, finished;
};

static void welcome(Door *d, const Peer *guest, bool with_files) {
    const Plan *plan = &d->role->plan;
    Message message = link_message(&d->link, "welcome");
    message_put_integer(&message, "finished", d->finished);
    message_put_text(&message, "pipeline", buffer_bytes(&d->pipeline));
    message_put_text(&message, "sockets", bytes_of(plan->sockets.text));
    message_put_integer(&message, "samples", plan->samples);
    message_put_integer(&message, "tasks", tasks_awaited(&d->role->config));
    message_put_hash(&message, "stamp", plan->stamp);
    message_put_hash(&message, "fingerprint",
                     sampling_fingerprint(plan->fingerprint, plan->stamp, &d->role->config));
    for (int i = MODEL_CONFIG; with_files && i < MODEL_FILES; i++)
        if (d->setup.files[i].bytes.data)
            message_put_data(&message, model_file_names[i], d->setup.files[i].bytes);
    link_send(&d->link, guest, &message);
}

static int64_t guest_count(const Door *d) {
    return d->arrivals < MAX_GUESTS ? d->arrivals : MAX_GUESTS;
}

static void take_join(Door *d) {
    const Peer *sender = &d->link.sender;
    bool known = false;
    for (int64_t i = 0; !known && i < guest_count(d); i++)
        known = peer_equal(&d->guests[i], sender);
    if (!known) d->guests[d->arrivals++ % MAX_GUESTS] = *sender;
    welcome(d, sender, field_count(d->link.fields, "files") > 0);
}

static void *attend(void *argument) {
    Door *d = argument;
    const bool networked = config_is_networked(&d->role->config);
    for (;;) {
        bell_hush(d->bell);
        const double left = !d->closing                ? INFINITY
                            : d->finished && networked ? d->opened + roll_call - clock_now()
                                                       : 0;
        while (link_receive(&d->link)) {
            if (link_received(&d->link, "join"))
                take_join(d);
            else
                link_drop(&d->link, "its type is unknown");
        }
        if (left <= 0) break;
        link_wait(&d->link, d->bell, left);
    }
    for (int64_t i = 0; d->finished && i < guest_count(d); i++) welcome(d, &d->guests[i], false);
    return NULL;
}

Door *door_open(const Role *role, Error *error) {
    Door *d = calloc(1, sizeof *d);
    if (!d) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    d->role = role;
    d->bell = bell_create();
    d->opened = clock_now();
    config_write(&role->config, &d->pipeline);
    if (model_open(&d->setup, path_join(role->folder, SETUP_FOLDER).text, error) &&
        link_serve(&d->link, &role->network, CHANNEL_JOIN, error)) {
        d->started = d->bell >= 0 && pthread_create(&d->thread, NULL, attend, d) == 0;
        if (d->started) return d;
        error_set(error, FAILURE, "cannot start the thread that admits other processes");
    }
    door_close(d, false);
    return NULL;
}

void door_close(Door *d, bool finished) {
    if (!d) return;
    d->finished = finished;
    d->closing = true;
    bell_ring(d->bell);
    if (d->started) pthread_join(d->thread, NULL);
    if (d->bell >= 0) close(d->bell);
    link_close(&d->link);
    model_close(&d->setup);
    buffer_free(&d->pipeline);
    free(d);
}
