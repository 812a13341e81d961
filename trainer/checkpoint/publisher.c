#include "trainer/checkpoint/publisher.h"

#include "common/base/process.h"
#include "common/checkpoint/manifest.h"
#include "common/checkpoint/model_files.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { CHUNK = 1 << 20, MAX_SUBSCRIBERS = 64 };

/* The sets of weights that may wait: for a local evaluator, before training waits too; and for a
 * remote one that is connected or away, before the oldest goes unscored. */
enum { WAITING_HERE = 4, WAITING_CONNECTED = 64, WAITING_AWAY = 8 };

static const double complain_after = 10, explain_after = 2;

typedef struct {
    Peer peer;
    Peer name;     /* outlasts a connection; without one it is the peer's id */
    Tasks tasks;   /* none in a free place */
    bool waiting;  /* it has asked, and there was nothing to offer */
    bool unlogged; /* the logger does not have its last score yet */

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
    atomic_bool closing, failed, unlogged;
    _Atomic int64_t scores; /* taken so far */
    Error error;
    int64_t looked; /* how many sets of weights awaited remote evaluators at the last look */
    bool forgoing;  /* the user has been told of those that go unscored */
    double waited;  /* seconds for which training has, in all */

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
        message_put_integer(&message, "again", s->claim.again);
        message_put_real(&message, "age", s->claim.age);
        message_put_hash(&message, "weights", s->weights);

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
    s->unlogged = field_count(fields, "logged") == 0;
    /* Before the score, which may be what ends the run. */
    p->unlogged = p->unlogged || s->unlogged;

    if (about_claimed(p, s) && !(s->claim.tasks & ~(Tasks)field_count(fields, "done"))) {
        if (!archive_score(p->archive, &s->claim, field_real(fields, "score"),
                           field_hash(fields, "basis"), error))
            return false;
        p->scores++;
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

void record_unscored(Metrics *metrics, const Claim *claim) {
    Buffer names = {0};
    tasks_describe(claim->tasks, &names);
    Message record = metrics_record(metrics, claim->id.step);
    message_put_text(&record, "eval/unscored", buffer_bytes(&names));
    metrics_send(metrics, &record);
    buffer_free(&names);
}

/* The tasks of the evaluators that are still there. */
static Tasks connected_tasks(Publisher *p) {
    Tasks tasks = 0;
    for (Subscriber *s = p->subscribers; s < p->subscribers + MAX_SUBSCRIBERS; s++) {
        if (s->tasks && !link_reaches(&p->link, &s->peer)) dismiss(p, s);
        tasks |= s->tasks;
    }
    return tasks;
}

/* For a few more checkpoints. None is larger than the memory that the run has planned. */
static bool disk_has_room(const Role *role) {
    struct statvfs disk;
    return statvfs(role->folder, &disk) != 0 ||
           (double)disk.f_bavail * (double)disk.f_frsize > 4 * (double)role->plan.planned_bytes;
}

/* Training does not wait for other machines, so their backlog must be bounded. */
static bool bound_backlog(Publisher *p, Error *error) {
    const Config *config = &p->role->config;
    const Tasks remote = tasks_awaited(config) & ~tasks_here(config);
    const int64_t waiting = archive_waiting(p->archive, remote);
    if (config->eval.patience > 0 || waiting == p->looked) return true;
    const Tasks connected = waiting > WAITING_AWAY ? connected_tasks(p) : 0;
    for (Tasks task = 1; task & ALL_TASKS; task <<= 1) {
        const int64_t most =
            task & connected && disk_has_room(p->role) ? WAITING_CONNECTED : WAITING_AWAY;
        for (Claim claim; archive_waiting(p->archive, task & remote) > most &&
                          (claim = archive_claim(p->archive, task)).tasks;) {
            if (!p->forgoing)
                metrics_say(p->role->metrics, claim.id.step,
                            "An evaluator elsewhere is away or far behind, so step %s goes "
                            "unscored; eval/unscored in the metrics names each such step",
                            label_count(claim.id.step).text);
            p->forgoing = true;
            record_unscored(p->role->metrics, &claim);
            if (!metrics_secure(p->role->metrics, error)) return false;
            archive_forgo(p->archive, &claim);
        }
    }
    p->looked = archive_waiting(p->archive, remote);
    return true;
}

static void update_unlogged(Publisher *p) {
    bool unlogged = false;
    for (const Subscriber *s = p->subscribers; s < p->subscribers + MAX_SUBSCRIBERS; s++)
        unlogged |= s->unlogged && link_reaches(&p->link, &s->peer);
    p->unlogged = unlogged;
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
        update_unlogged(p);
        ok = ok && bound_backlog(p, &p->error) && archive_prune(p->archive, &p->error);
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

bool publisher_all_logged(Publisher *p) {
    return !p->unlogged;
}

/* A wait that may go on for as long as scores keep coming. */
typedef struct {
    double seconds, deadline;
    int64_t scores;
} Wait;

static Wait wait_start(const Publisher *p, double seconds) {
    return (Wait){.seconds = seconds, .deadline = clock_now() + seconds, .scores = p->scores};
}

/* Sleeps until something may have changed. False once the time is up. */
static bool wait_on(Publisher *p, Wait *wait) {
    if (p->scores != wait->scores) *wait = wait_start(p, wait->seconds);
    const double left = wait->deadline - clock_now();
    if (left <= 0) return false;
    struct pollfd bells[] = {{p->progress_bell, POLLIN, 0}, {stop_bell(), POLLIN, 0}};
    (void)poll(bells, LENGTH(bells), (int)ceil(1000 * fmin(left, PULSE)));
    bell_hush(p->progress_bell);
    return true;
}

bool publisher_drain(Publisher *p, int64_t step, Error *error) {
    double complain_at = clock_now() + complain_after;
    for (Wait wait = wait_start(p, p->role->config.eval.timeout);;) {
        if (!publisher_check(p, error)) return false;
        const Tasks outstanding = archive_outstanding(p->archive, step);
        if (!outstanding) return true;
        if (clock_now() > complain_at) {
            complain(p, step, outstanding);
            complain_at = INFINITY;
        }
        if (!stop_check(error)) return false;
        if (!wait_on(p, &wait))
            return FAIL(error, FAILURE,
                        "the evaluator did not score the last weights within eval.timeout=%g s; "
                        "they are saved, and running again scores them",
                        wait.seconds);
    }
}

bool publisher_await_room(Publisher *p, int64_t step, Error *error) {
    const Config *config = &p->role->config;
    Wait wait = wait_start(p, (double)config->run.wait_timeout);
    while (archive_waiting(p->archive, tasks_here(config)) >= WAITING_HERE) {
        const double start = clock_now(), before = p->waited;
        if (!publisher_check(p, error) || !stop_check(error)) return false;
        if (!wait_on(p, &wait))
            return FAIL(error, FAILURE,
                        "no evaluator has given a score within run.wait_timeout=%g s; see its "
                        "log, or raise that",
                        wait.seconds);
        p->waited += clock_now() - start;
        if (before < explain_after && p->waited >= explain_after)
            metrics_say(
                p->role->metrics, step,
                "Training is waiting for the evaluator, which is %d sets of weights behind; "
                "raise eval.every, or lower eval.batches or eval.tokens",
                WAITING_HERE);
    }
    return true;
}
