#include "trainer/batch_prefetcher.h"

#include "common/base/process.h"
#include "trainer/intake.h"

enum { MAX_LOADERS = 1024, MAX_OPEN = 32 };

static const double complain_after = 10;

typedef struct {
    Peer peer;
    bool present;
    bool lagging; /* silent for too long with requests open; cleared by any message */
    int open;
    double heard;
} Loader;

/* Micro-batch n of this attempt lives in slot n % window. */
typedef struct {
    bool ready;
    Loader *loader; /* who was asked and has not answered */
    double asked;
    char *fault;
} Slot;

struct Feed {
    const Role *role;
    Link link;
    uint64_t fingerprint;
    int64_t first_step, first_draw;
    int64_t batch, accumulate;
    int64_t head, end, window; /* the next micro-batch to use, and one past the last of the run */
    Slot *slots;
    SampleBuffers *samples; /* for each slot */
    Loader loaders[MAX_LOADERS];
    int loader_count;
};

Feed *feed_open(const Role *role, const Progress *progress, Error *error) {
    const Config *c = &role->config;
    Feed *f = calloc(1, sizeof *f);
    if (f) {
        f->role = role;
        f->fingerprint = sampling_fingerprint(role->plan.fingerprint, role->plan.stamp, c);
        f->first_step = progress->step + 1;
        f->first_draw = progress->draws;
        f->batch = c->train.batch;
        f->accumulate = batches_per_step(c);

        f->end = (c->train.steps - progress->step) * f->accumulate;
        f->window = feed_window(c);
        f->slots = calloc((size_t)f->window, sizeof *f->slots);
        f->samples = calloc((size_t)f->window, sizeof *f->samples);
    }
    if (f && f->slots && f->samples ? link_serve(&f->link, &role->network, CHANNEL_BATCHES, error)
                                    : FAIL_MEMORY(error))
        return f;
    feed_close(f);
    return NULL;
}

void feed_close(Feed *f) {
    if (!f) return;
    link_close(&f->link);
    for (int64_t i = 0; f->slots && i < f->window; i++) free(f->slots[i].fault);
    for (int64_t i = 0; f->samples && i < f->window; i++) samples_free(&f->samples[i]);
    free(f->slots);
    free(f->samples);
    free(f);
}

static void unassign(Slot *slot) {
    if (slot->loader) slot->loader->open--;
    slot->loader = NULL;
}

/* Takes back what a loader was asked for up to some time, to ask for it again. */
static void recall(Feed *f, const Loader *loader, double until) {
    for (Slot *slot = f->slots; loader->open > 0 && slot < f->slots + f->window; slot++)
        if (slot->loader == loader && slot->asked <= until) unassign(slot);
}

static Loader *find_loader(Feed *f, const Peer *peer) {
    for (Loader *loader = f->loaders; loader < f->loaders + f->loader_count; loader++)
        if (loader->present && peer_equal(&loader->peer, peer)) return loader;
    return NULL;
}

static void take_hello(Feed *f, Loader *known) {
    Link *link = &f->link;
    if (field_hash(link->fields, "fingerprint") != f->fingerprint) {
        Message refusal = link_message(link, "refuse");
        message_put_text(&refusal, "reason",
                         bytes_of("its data, seed, order or seq_len differs from the run's"));
        link_send(link, &link->sender, &refusal);
        link_drop(link, "a loader has other data or settings");
    } else if (known) {
        recall(f, known, clock_now() - REPEAT_AFTER);
    } else {
        int i = 0;
        while (i < f->loader_count && f->loaders[i].present) i++;
        if (i == MAX_LOADERS) return;
        f->loaders[i] = (Loader){.peer = link->sender, .present = true};
        f->loader_count += i == f->loader_count;
    }
}

static void take_reply(Feed *f) {
    int64_t draws = field_count(f->link.fields, "first") - f->first_draw, n = draws / f->batch;
    /* A second answer to a request that was repeated is expected, and is no fault. */
    if (draws < 0 || draws % f->batch != 0 || n < f->head || n >= f->head + f->window) return;
    Slot *slot = &f->slots[n % f->window];
    if (slot->ready) return;
    if (link_received(&f->link, "fault")) {
        Bytes reason = field_text(f->link.fields, "reason");
        slot->fault = strndup(reason.data, reason.size);
        slot->ready = slot->fault != NULL;
    } else {
        slot->ready = intake_batch(f->role, f->link.fields, &f->samples[n % f->window]);
    }
    if (slot->ready)
        unassign(slot);
    else
        link_drop(&f->link, "a batch has the wrong size, or a token outside the vocabulary");
}

/* The least busy loader that is keeping up. */
static Loader *choose_loader(Feed *f) {
    Loader *best = NULL;
    for (Loader *loader = f->loaders; loader < f->loaders + f->loader_count; loader++)
        if (loader->present && !loader->lagging && loader->open < MAX_OPEN &&
            (!best || loader->open < best->open))
            best = loader;
    return best;
}

static bool ask(Feed *f, Loader *loader, int64_t n, double now) {
    Message request = link_message(&f->link, "request");
    message_put_integer(&request, "step", f->first_step + n / f->accumulate);
    message_put_integer(&request, "first", f->first_draw + n * f->batch);
    message_put_integer(&request, "count", f->batch);
    if (!link_send(&f->link, &loader->peer, &request)) {
        recall(f, loader, now);
        loader->present = false;
        return false;
    }
    if (loader->open++ == 0) loader->heard = now;
    f->slots[n % f->window] = (Slot){.loader = loader, .asked = now};
    return true;
}

void feed_pump(Feed *f) {
    while (link_receive(&f->link)) {
        Loader *loader = find_loader(f, &f->link.sender);
        if (link_received(&f->link, "hello"))
            take_hello(f, loader);
        else if (!link_received(&f->link, "batch") && !link_received(&f->link, "fault"))
            link_drop(&f->link, "its type is unknown");
        else if (loader)
            take_reply(f);
        if (!loader) continue;
        loader->heard = clock_now();
        loader->lagging = false;
    }

    double now = clock_now();
    for (Loader *loader = f->loaders; loader < f->loaders + f->loader_count; loader++) {
        loader->lagging |= loader->open > 0 && now > loader->heard + REPEAT_AFTER;
        if (loader->lagging && loader->open > 0 && choose_loader(f)) recall(f, loader, now);
    }
    for (int64_t n = f->head; n < f->head + f->window && n < f->end; n++) {
        const Slot *slot = &f->slots[n % f->window];
        if (slot->ready || slot->loader) continue;
        Loader *loader = choose_loader(f);
        if (!loader) break;
        /* A loader that is gone gives back earlier requests too. */
        if (!ask(f, loader, n, now)) n = f->head - 1;
    }
}

bool feed_await(Feed *f, Error *error) {
    const int64_t patience = f->role->config.run.wait_timeout;
    double complain_at = clock_now() + complain_after, deadline = clock_now() + (double)patience;
    feed_pump(f);
    for (int64_t n = f->head; n < f->head + f->accumulate; n++) {
        const Slot *slot = &f->slots[n % f->window];
        while (!slot->ready) {
            if (!stop_check(error)) return false;
            const int64_t step = f->first_step + n / f->accumulate;
            if (clock_now() > deadline)
                return FAIL(error, FAILURE,
                            "step %s had no batch from a loader within run.wait_timeout=%s s; "
                            "start one, or see its log",
                            label_count(step).text, label_count(patience).text);
            if (clock_now() > complain_at) {
                metrics_say(f->role->metrics, step - 1, "Step %s is waiting for a loader",
                            label_count(step).text);
                complain_at = clock_now() + 6 * complain_after;
            }
            link_wait(&f->link, stop_bell(), REPEAT_AFTER / 4);
            feed_pump(f);
        }
        if (slot->fault) return FAIL(error, BAD_INPUT, "%s", slot->fault);
    }
    return true;
}

const SampleBuffers *feed_batch(const Feed *f, int64_t index) {
    return &f->samples[(f->head + index) % f->window];
}

void feed_advance(Feed *f) {
    for (int64_t i = 0; i < f->accumulate; i++) f->slots[f->head++ % f->window] = (Slot){0};
}
