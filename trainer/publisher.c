#include "trainer/publisher.h"

#include "common/base/process.h"
#include "common/checkpoint/manifest.h"
#include "common/checkpoint/model.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { CHUNK = 1 << 20, MAX_SUBSCRIBERS = 64 };

static const double complain_after = 10;

typedef struct {
    Peer peer;
    Peer name;       /* outlasts a connection; without one it is the peer's id */
    Tasks tasks;     /* none in a free place */
    bool waiting;    /* it has asked, and there was nothing to offer */
    int64_t skipped; /* since the last score; every offer repeats it, as any may go unread */

    Claim claim;
    uint64_t weights; /* the checksum, which tells replays under other settings apart */
    Model model;
} Subscriber;

struct Publisher {
    const Role *role;
    Archive *archive;
    Link link;
    pthread_t thread;
    bool started;
    int progress_bell;
    atomic_bool closing, failed;
    Error error;

    Subscriber subscribers[MAX_SUBSCRIBERS];
};

static void release(Publisher *p, Subscriber *s) {
    if (s->claim.tasks) archive_release(p->archive, &s->claim);
    s->claim.tasks = 0;
    model_close(&s->model);
}

static void dismiss(Publisher *p, Subscriber *s) {
    release(p, s);
    *s = (Subscriber){0};
}

/* What an evaluator that is gone had claimed goes to one that can do it. */
static void dismiss_rivals(Publisher *p, const Subscriber *asking) {
    for (Subscriber *s = p->subscribers; s < p->subscribers + MAX_SUBSCRIBERS; s++)
        if (s != asking && (s->claim.tasks & asking->tasks) && !link_reaches(&p->link, &s->peer))
            dismiss(p, s);
}

static bool offer(Publisher *p, Subscriber *s, Error *error) {
    release(p, s);
    dismiss_rivals(p, s);
    s->claim = archive_claim(p->archive, s->tasks);
    s->waiting = !s->claim.tasks;
    s->skipped += s->claim.skipped;
    if (s->waiting) return true;

    Path folder = checkpoint_path(p->role->folder, s->claim.id);
    json_t *manifest = manifest_read(folder.text, error);
    bool ok = manifest && model_open(&s->model, folder.text, error);
    if (ok) {
        s->weights = manifest_entry(manifest, model_file_names[MODEL_WEIGHTS]).hash;
        Buffer text = {0};
        json_append(&text, manifest, JSON_COMPACT);
        Message message = link_message(&p->link, "offer");
        message_put_integer(&message, "step", s->claim.id.step);
        message_put_integer(&message, "tasks", s->claim.tasks);
        message_put_real(&message, "age", s->claim.age);
        message_put_hash(&message, "weights", s->weights);
        message_put_integer(&message, "skipped", s->skipped);
        message_put_text(&message, "manifest", buffer_bytes(&text));
        link_send(&p->link, &s->peer, &message);
        buffer_free(&text);
    }
    json_decref(manifest);
    return ok;
}

static bool about_claimed(const Publisher *p, const Subscriber *s) {
    return s->claim.tasks && field_count(p->link.fields, "step") == s->claim.id.step &&
           field_hash(p->link.fields, "weights") == s->weights;
}

/* The sender's place, or else a free one. */
static Subscriber *find_subscriber(Publisher *p) {
    const Bytes given = field_text(p->link.fields, "name");
    Peer name = p->link.sender;
    if (given.size > 0 && given.size <= sizeof name.id) {
        name.size = (unsigned char)given.size;
        memcpy(name.id, given.data, given.size);
    }
    Subscriber *end = p->subscribers + MAX_SUBSCRIBERS, *s;
    for (s = p->subscribers; s < end; s++)
        if (s->tasks && peer_equal(&s->name, &name)) return s;
    for (s = p->subscribers; s < end && s->tasks && link_reaches(&p->link, &s->peer);) s++;
    if (s == end) return NULL;
    dismiss(p, s);
    s->name = name;
    return s;
}

static bool take_next(Publisher *p, Error *error) {
    Fields *fields = p->link.fields;
    Subscriber *s = find_subscriber(p);
    if (!s) {
        link_drop(&p->link, "there are too many evaluators");
        return true;
    }
    /* A missing field reads as all ones. */
    s->tasks = (Tasks)field_count(fields, "tasks") & ALL_TASKS;
    s->peer = p->link.sender;

    if (about_claimed(p, s) && !(s->claim.tasks & ~(Tasks)field_count(fields, "done"))) {
        if (!archive_score(p->archive, &s->claim, field_real(fields, "score"),
                           field_hash(fields, "basis"), error))
            return false;
        s->skipped = 0;
    }
    bool ok = offer(p, s, error);
    bell_ring(p->progress_bell);
    return ok;
}

static void take_fetch(Publisher *p) {
    Bytes name = field_text(p->link.fields, "file");
    int64_t offset = field_count(p->link.fields, "offset");
    const Mapping *file = NULL;
    for (const Subscriber *s = p->subscribers; s < p->subscribers + MAX_SUBSCRIBERS; s++)
        for (int i = 0; about_claimed(p, s) && i < MODEL_FILES; i++)
            if (bytes_equal(name, model_file_names[i])) file = &s->model.files[i];
    bool found = file && offset >= 0 && (size_t)offset < file->bytes.size;

    Message reply = link_message(&p->link, found ? "chunk" : "gone");
    message_put_hash(&reply, "weights", field_hash(p->link.fields, "weights"));
    if (found) {
        size_t left = file->bytes.size - (size_t)offset;
        message_put_text(&reply, "file", name);
        message_put_integer(&reply, "offset", offset);
        message_put_data(&reply, "data",
                         (Bytes){file->bytes.data + offset, left < CHUNK ? left : CHUNK});
        mapping_evict(file);
    }
    link_send(&p->link, &p->link.sender, &reply);
}

static void *publish(void *argument) {
    Publisher *p = argument;
    bool ok = true;
    while (ok) {
        bell_hush(archive_bell(p->archive));
        if (p->closing) break;
        for (Subscriber *s = p->subscribers; ok && s < p->subscribers + MAX_SUBSCRIBERS; s++)
            if (s->waiting) ok = offer(p, s, &p->error);
        while (ok && link_receive(&p->link)) {
            if (link_received(&p->link, "next"))
                ok = take_next(p, &p->error);
            else if (link_received(&p->link, "fetch"))
                take_fetch(p);
            else
                link_drop(&p->link, "its type is unknown");
        }
        if (ok) link_wait(&p->link, archive_bell(p->archive), INFINITY);
    }
    p->failed = !ok;
    bell_ring(p->progress_bell);
    return NULL;
}

Publisher *publisher_open(const Role *role, Archive *archive, Error *error) {
    Publisher *p = calloc(1, sizeof *p);
    if (!p) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    p->role = role;
    p->archive = archive;
    p->progress_bell = bell_create();
    if (link_serve(&p->link, &role->network, CHANNEL_WEIGHTS, error)) {
        p->started = p->progress_bell >= 0 && pthread_create(&p->thread, NULL, publish, p) == 0;
        if (p->started) return p;
        error_set(error, FAILURE, "cannot start the thread that publishes weights");
    }
    publisher_close(p);
    return NULL;
}

void publisher_close(Publisher *p) {
    if (!p) return;
    p->closing = true;
    bell_ring(archive_bell(p->archive));
    if (p->started) pthread_join(p->thread, NULL);
    if (p->progress_bell >= 0) close(p->progress_bell);
    for (int i = 0; i < MAX_SUBSCRIBERS; i++) release(p, &p->subscribers[i]);
    link_close(&p->link);
    free(p);
}

bool publisher_check(Publisher *p, Error *error) {
    return !p->failed || FAIL(error, FAILURE, "%s", p->error.message);
}

static void complain(const Publisher *p, int64_t step, Tasks tasks) {
    Buffer names = {0};
    tasks_describe(tasks, &names);
    metrics_say(p->role->metrics, step, "Step %s is waiting for an evaluator to finish %s",
                label_count(step).text, buffer_text(&names));
    buffer_free(&names);
}

bool publisher_drain(Publisher *p, int64_t step, Error *error) {
    const double seconds = p->role->config.eval.timeout;
    double complain_at = clock_now() + complain_after;
    for (double deadline = clock_now() + seconds;;) {
        bell_hush(p->progress_bell);
        if (!publisher_check(p, error)) return false;
        const Tasks outstanding = archive_outstanding(p->archive, step);
        if (!outstanding) return true;
        if (clock_now() > complain_at) {
            complain(p, step, outstanding);
            complain_at = INFINITY;
        }
        if (!stop_check(error)) return false;
        double left = deadline - clock_now();
        if (left <= 0)
            return FAIL(error, FAILURE,
                        "the evaluator did not score the last weights within eval.timeout=%g s; "
                        "they are saved, and running again scores them",
                        seconds);
        struct pollfd bells[] = {{p->progress_bell, POLLIN, 0}, {stop_bell(), POLLIN, 0}};
        (void)poll(bells, LENGTH(bells), (int)ceil(1000 * fmin(left, PULSE)));
    }
}
