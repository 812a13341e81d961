#include "trainer/publisher.h"

#include "common/base/process.h"
#include "common/checkpoint/manifest.h"
#include "common/checkpoint/model.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { CHUNK = 1 << 20 };

struct Publisher {
    const Role *role;
    Archive *archive;
    Link link;
    pthread_t thread;
    bool started;
    int progress_bell;
    atomic_bool closing, failed;
    Error error;

    Peer evaluator;
    bool waiting;    /* it has asked, and there was nothing to offer */
    int64_t skipped; /* since the last score; every offer repeats it, as any may go unread */

    /* The claimed folder; `step` is -1 for none. */
    int64_t step;
    uint64_t weights; /* the checksum, which tells replays under other settings apart */
    Model model;
};

static void release(Publisher *p) {
    model_close(&p->model);
    p->step = -1;
}

static bool offer(Publisher *p, Error *error) {
    Claim claim;
    release(p);
    p->waiting = !archive_claim(p->archive, &claim);
    p->skipped += claim.skipped;
    if (p->waiting) return true;

    Path folder = checkpoint_path(p->role->folder, claim.id);
    json_t *manifest = manifest_read(folder.text, error);
    bool ok = manifest && model_open(&p->model, folder.text, error);
    if (ok) {
        p->step = claim.id.step;
        p->weights = manifest_entry(manifest, model_file_names[MODEL_WEIGHTS]).hash;
        Buffer text = {0};
        json_append(&text, manifest, JSON_COMPACT);
        Message message = link_message(&p->link, "offer");
        message_put_integer(&message, "step", claim.id.step);
        message_put_real(&message, "age", claim.age);
        message_put_hash(&message, "weights", p->weights);
        message_put_integer(&message, "skipped", p->skipped);
        message_put_text(&message, "manifest", buffer_bytes(&text));
        link_send(&p->link, &p->evaluator, &message);
        buffer_free(&text);
    }
    json_decref(manifest);
    return ok;
}

static bool about_claimed(const Publisher *p) {
    return p->step >= 0 && field_count(p->link.fields, "step") == p->step &&
           field_hash(p->link.fields, "weights") == p->weights;
}

static bool take_next(Publisher *p, Error *error) {
    Fields *fields = p->link.fields;
    if (about_claimed(p) &&
        !archive_score(p->archive, field_real(fields, "score"), field_hash(fields, "basis"), error))
        return false;
    if (about_claimed(p)) p->skipped = 0;
    p->evaluator = p->link.sender;
    bool ok = offer(p, error);
    bell_ring(p->progress_bell);
    return ok;
}

static void take_fetch(Publisher *p) {
    Bytes name = field_text(p->link.fields, "file");
    int64_t offset = field_count(p->link.fields, "offset");
    const Mapping *file = NULL;
    for (int i = 0; about_claimed(p) && i < MODEL_FILES; i++)
        if (bytes_equal(name, model_file_names[i])) file = &p->model.files[i];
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
        if (p->waiting) ok = offer(p, &p->error);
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
    Publisher *p = malloc(sizeof *p);
    if (!p) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *p = (Publisher){role, archive, .progress_bell = bell_create(), .step = -1};
    if (link_listen(&p->link, &role->network, "weights", error)) {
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
    release(p);
    link_close(&p->link);
    free(p);
}

bool publisher_check(Publisher *p, Error *error) {
    return !p->failed || FAIL(error, FAILURE, "%s", p->error.message);
}

bool publisher_drain(Publisher *p, int64_t step, Error *error) {
    const double seconds = p->role->config.eval.timeout;
    for (double deadline = clock_now() + seconds;;) {
        bell_hush(p->progress_bell);
        if (!publisher_check(p, error)) return false;
        if (archive_settled(p->archive, step)) return true;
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
