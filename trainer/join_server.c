#include "trainer/join_server.h"

#include "common/base/allocate.h"
#include "common/base/hash.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/checkpoint/model_files.h"
#include "common/run/eval_tasks.h"

#include <math.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MAX_REMOTES = 1024 };

/* Seconds in which every waiting remote role has reconnected and asked. */
static const double reconnect_time = 2;

/* Seconds of silence after which a remote role is taken to have left. */
static const double silence_limit = 5;

typedef struct {
    Peer peer;
    char name[48], host[80]; /* empty until its role runs */
    double heard;
} RemoteRole;

struct JoinServer {
    const Role *role;
    Link link;
    ModelFiles setup;
    Buffer pipeline;
    Digests *digests;
    RemoteRole remotes[MAX_REMOTES]; /* the latest */
    json_t *listed;                  /* as JOINED_FILE has them */
    int64_t arrivals;
    double opened;

    Thread thread;

    int event;
    atomic_bool closing, finished;
};

static void send_welcome(JoinServer *s, const Peer *remote, bool with_files) {
    const Plan *plan = &s->role->plan;
    Message message = link_message(&s->link, "welcome");
    message_put_integer(&message, "finished", s->finished);
    message_put_text(&message, "pipeline", buffer_bytes(&s->pipeline));
    message_put_text(&message, "sockets", bytes_of(plan->sockets.text));
    message_put_integer(&message, "samples", plan->samples);
    message_put_integer(&message, "tasks", tasks_awaited(&s->role->config));
    message_put_hash(&message, "stamp", plan->stamp);
    if (plan->origin.teacher) message_put_hash(&message, "teacher", plan->origin.teacher);
    message_put_hash(&message, "fingerprint",
                     sampling_fingerprint(plan->fingerprint, plan->stamp, &s->role->config));
    for (DataKind kind = 0; kind < DATA_KINDS; kind++)
        message_put_hash(&message, data_kind_keys[kind], digests_get(s->digests, kind));
    for (int i = MODEL_CONFIG; with_files && i < MODEL_FILES; i++)
        if (s->setup.files[i].bytes.data)
            message_put_data(&message, model_file_names[i], s->setup.files[i].bytes);
    link_send(&s->link, remote, &message);
}

static int64_t remote_count(const JoinServer *s) {
    return s->arrivals < MAX_REMOTES ? s->arrivals : MAX_REMOTES;
}

static void adopt_digests(JoinServer *s) {
    Fields *join = s->link.fields;
    if (field_hash(join, "pipeline") != hash_bytes(buffer_bytes(&s->pipeline), 0)) return;
    for (DataKind kind = DATA_VAL; kind < DATA_KINDS; kind++) {
        const uint64_t digest = field_hash(join, data_kind_keys[kind]);
        if (!digest || digests_lists(s->digests, kind) || digests_get(s->digests, kind)) continue;
        digests_set(s->digests, kind, digest_name(&s->role->config, kind).text, digest);
        /* The next checkpoint holds it too, and would fail for the same cause. */
        Error ignored;
        digests_write(s->digests, s->role->folder, &ignored);
    }
}

static void copy_field(Fields *fields, const char *key, char *to, size_t size) {
    SCOPED(buffer_free) Buffer text = {0};
    text_append_visible(&text, field_text(fields, key), false);
    const Bytes cut = text_cut(buffer_bytes(&text), size - 1);
    snprintf(to, size, "%.*s", (int)cut.size, cut.data);
}

static void take_join(JoinServer *s) {
    const Peer *sender = &s->link.sender;
    RemoteRole *remote = s->remotes;
    while (remote < s->remotes + remote_count(s) && !peer_equal(&remote->peer, sender)) remote++;
    if (remote == s->remotes + remote_count(s)) remote = &s->remotes[s->arrivals++ % MAX_REMOTES];
    *remote = (RemoteRole){.peer = *sender, .heard = clock_now()};
    copy_field(s->link.fields, "name", remote->name, sizeof remote->name);
    copy_field(s->link.fields, "host", remote->host, sizeof remote->host);
    adopt_digests(s);
    send_welcome(s, sender, field_count(s->link.fields, "files") > 0);
}

/* For `millrace status` alone, so a failure only means another try. */
static void list_remotes(JoinServer *s) {
    json_auto_t *hosts = json_object();
    for (const RemoteRole *r = s->remotes; r < s->remotes + remote_count(s); r++)
        if (*r->name && clock_now() < r->heard + silence_limit)
            json_object_set_new(hosts, r->name, json_string(r->host));
    Error ignored;
    if (!json_equal(hosts, s->listed) &&
        json_write_new(path_join(s->role->folder, JOINED_FILE).text, json_incref(hosts),
                       &ignored)) {
        json_decref(s->listed);
        s->listed = json_incref(hosts);
    }
}

static void *serve_joins(void *argument) {
    JoinServer *s = argument;
    const bool networked = config_is_networked(&s->role->config);
    for (;;) {
        event_clear(s->event);
        const double left = !s->closing                ? INFINITY
                            : s->finished && networked ? s->opened + reconnect_time - clock_now()
                                                       : 0;
        while (link_receive(&s->link)) {
            if (link_received(&s->link, "join"))
                take_join(s);
            else
                link_drop(&s->link, "its type is unknown");
        }
        if (left <= 0) break;
        list_remotes(s);
        link_wait(&s->link, s->event, left);
    }
    for (int64_t i = 0; s->finished && i < remote_count(s); i++)
        send_welcome(s, &s->remotes[i].peer, false);
    return NULL;
}

JoinServer *join_server_open(const Role *role, Digests *digests, Error *error) {
    JoinServer *s = allocate(1, sizeof *s, error);
    if (!s) return NULL;
    s->role = role;
    s->digests = digests;
    s->listed = json_object();
    tree_remove(path_join(role->folder, JOINED_FILE).text);
    s->event = event_create();
    s->opened = clock_now();
    config_write(&role->config, &s->pipeline);
    if ((s->event >= 0 || FAIL_ERRNO(error, FAILURE, "eventfd")) &&
        model_files_open(&s->setup, path_join(role->folder, SETUP_FOLDER).text, error) &&
        link_serve(&s->link, &role->network, CHANNEL_JOIN, error) &&
        thread_start(&s->thread, serve_joins, s, "admits other processes", error))
        return s;
    join_server_close(s, false);
    return NULL;
}

void join_server_close(JoinServer *s, bool finished) {
    if (!s) return;
    s->finished = finished;
    s->closing = true;
    event_signal(s->event);
    thread_join(&s->thread);
    if (s->event >= 0) close(s->event);
    link_close(&s->link);
    model_files_close(&s->setup);
    buffer_free(&s->pipeline);
    json_decref(s->listed);
    free(s);
}
