#include "trainer/join_server.h"

#include "common/base/hash.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/checkpoint/model_files.h"
#include "common/run/eval_tasks.h"

#include <math.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MAX_GUESTS = 1024 };

/* Seconds in which every waiting guest has reconnected and asked. */
static const double roll_call = 2;

/* Seconds of silence after which a guest is taken to have left. */
static const double absence = 5;

typedef struct {
    Peer peer;
    char name[48], host[80]; /* empty until its role runs */
    double heard;
} Guest;

struct Door {
    const Role *role;
    Link link;
    Model setup;
    Buffer pipeline;
    Digests *digests;
    Guest guests[MAX_GUESTS]; /* the latest */
    json_t *listed;           /* as JOINED_FILE has them */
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
    for (DataKind kind = 0; kind < DATA_KINDS; kind++)
        message_put_hash(&message, data_kind_keys[kind], digests_get(d->digests, kind));
    for (int i = MODEL_CONFIG; with_files && i < MODEL_FILES; i++)
        if (d->setup.files[i].bytes.data)
            message_put_data(&message, model_file_names[i], d->setup.files[i].bytes);
    link_send(&d->link, guest, &message);
}

static int64_t guest_count(const Door *d) {
    return d->arrivals < MAX_GUESTS ? d->arrivals : MAX_GUESTS;
}

static void adopt_digests(Door *d) {
    Fields *join = d->link.fields;
    if (field_hash(join, "pipeline") != hash_bytes(buffer_bytes(&d->pipeline), 0)) return;
    for (DataKind kind = DATA_VAL; kind < DATA_KINDS; kind++) {
        const uint64_t digest = field_hash(join, data_kind_keys[kind]);
        if (!digest || digests_lists(d->digests, kind) || digests_get(d->digests, kind)) continue;
        digests_set(d->digests, kind, digest_name(&d->role->config, kind).text, digest);
        /* The next checkpoint holds it too, and would fail for the same cause. */
        Error ignored;
        digests_write(d->digests, d->role->folder, &ignored);
    }
}

static void copy_field(Fields *fields, const char *key, char *to, size_t size) {
    Buffer text = {0};
    text_append_visible(&text, field_text(fields, key), false);
    const Bytes cut = text_cut(buffer_bytes(&text), size - 1);
    snprintf(to, size, "%.*s", (int)cut.size, cut.data);
    buffer_free(&text);
}

static void take_join(Door *d) {
    const Peer *sender = &d->link.sender;
    Guest *guest = d->guests;
    while (guest < d->guests + guest_count(d) && !peer_equal(&guest->peer, sender)) guest++;
    if (guest == d->guests + guest_count(d)) guest = &d->guests[d->arrivals++ % MAX_GUESTS];
    *guest = (Guest){.peer = *sender, .heard = clock_now()};
    copy_field(d->link.fields, "name", guest->name, sizeof guest->name);
    copy_field(d->link.fields, "host", guest->host, sizeof guest->host);
    adopt_digests(d);
    welcome(d, sender, field_count(d->link.fields, "files") > 0);
}

/* For `millrace status` alone, so a failure only means another try. */
static void list_guests(Door *d) {
    json_t *hosts = json_object();
    for (const Guest *g = d->guests; g < d->guests + guest_count(d); g++)
        if (*g->name && clock_now() < g->heard + absence)
            json_object_set_new(hosts, g->name, json_string(g->host));
    Error ignored;
    if (!json_equal(hosts, d->listed) &&
        json_write_new(path_join(d->role->folder, JOINED_FILE).text, json_incref(hosts),
                       &ignored)) {
        json_decref(d->listed);
        d->listed = json_incref(hosts);
    }
    json_decref(hosts);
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
        list_guests(d);
        link_wait(&d->link, d->bell, left);
    }
    for (int64_t i = 0; d->finished && i < guest_count(d); i++)
        welcome(d, &d->guests[i].peer, false);
    return NULL;
}

Door *door_open(const Role *role, Digests *digests, Error *error) {
    Door *d = calloc(1, sizeof *d);
    if (!d) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    d->role = role;
    d->digests = digests;
    d->listed = json_object();
    tree_remove(path_join(role->folder, JOINED_FILE).text);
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
    json_decref(d->listed);
    free(d);
}
