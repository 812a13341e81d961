#include "trainer/batch_prefetcher.h"

#include "common/base/allocate.h"
#include "common/base/process.h"
#include "common/data/formats/data_format.h"

enum { MAX_LOADERS = 1024, MAX_OPEN = 32 };

static const double warn_after = 10;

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

struct Prefetcher {
    const Role *role;
    Link link;
    uint64_t fingerprint;
    int64_t first_step, first_sample;
    int64_t batch, accumulate;
    int64_t head, end, window; /* the next micro-batch to use, and one past the last of the run */
    Slot *slots;
    SampleBuffers *samples; /* for each slot */
    Loader loaders[MAX_LOADERS];
    int loader_count;
};

Prefetcher *prefetcher_open(const Role *role, const Progress *progress, Error *error) {
    const Config *c = &role->config;
    Prefetcher *p = allocate(1, sizeof *p, error);
    if (!p) return NULL;
    p->role = role;
    p->fingerprint = sampling_fingerprint(role->plan.fingerprint, role->plan.stamp, c);
    p->first_step = progress->step + 1;
    p->first_sample = progress->samples_seen;
    p->batch = c->train.batch;
    p->accumulate = batches_per_step(c);
    p->end = (c->train.steps - progress->step) * p->accumulate;
    p->window = prefetch_window(c);
    if ((p->slots = allocate((size_t)p->window, sizeof *p->slots, error)) &&
        (p->samples = allocate((size_t)p->window, sizeof *p->samples, error)) &&
        link_serve(&p->link, &role->network, CHANNEL_BATCHES, error))
        return p;
    prefetcher_close(p);
    return NULL;
}

void prefetcher_close(Prefetcher *p) {
    if (!p) return;
    link_close(&p->link);
    for (int64_t i = 0; p->slots && i < p->window; i++) free(p->slots[i].fault);
    for (int64_t i = 0; p->samples && i < p->window; i++) samples_free(&p->samples[i]);
    free(p->slots);
    free(p->samples);
    free(p);
}

static void unassign(Slot *slot) {
    if (slot->loader) slot->loader->open--;
    slot->loader = NULL;
}

/* Takes back what a loader was asked for up to some time, to ask for it again. */
static void recall(Prefetcher *p, const Loader *loader, double until) {
    for (Slot *slot = p->slots; loader->open > 0 && slot < p->slots + p->window; slot++)
        if (slot->loader == loader && slot->asked <= until) unassign(slot);
}

static Loader *find_loader(Prefetcher *p, const Peer *peer) {
    for (Loader *loader = p->loaders; loader < p->loaders + p->loader_count; loader++)
        if (loader->present && peer_equal(&loader->peer, peer)) return loader;
    return NULL;
}

static void take_hello(Prefetcher *p, Loader *known) {
    Link *link = &p->link;
    if (field_hash(link->fields, "fingerprint") != p->fingerprint) {
        Message refusal = link_message(link, "refuse");
        message_put_text(
            &refusal, "reason",
            bytes_of("its data, mixing, seed, order or seq_len differs from the run's"));
        link_send(link, &link->sender, &refusal);
        link_drop(link, "a loader has other data or settings");
    } else if (known) {
        recall(p, known, clock_now() - REPEAT_AFTER);
    } else {
        int i = 0;
        while (i < p->loader_count && p->loaders[i].present) i++;
        if (i == MAX_LOADERS) return;
        p->loaders[i] = (Loader){.peer = link->sender, .present = true};
        p->loader_count += i == p->loader_count;
    }
}

static void take_reply(Prefetcher *p) {
    const int64_t ahead = field_count(p->link.fields, "first") - p->first_sample,
                  n = ahead / p->batch;
    /* A second answer to a request that was repeated is expected, and is no fault. */
    if (ahead < 0 || ahead % p->batch != 0 || n < p->head || n >= p->head + p->window) return;
    Slot *slot = &p->slots[n % p->window];
    if (slot->ready) return;
    if (link_received(&p->link, "fault")) {
        Bytes reason = field_text(p->link.fields, "reason");
        slot->fault = strndup(reason.data, reason.size);
        slot->ready = slot->fault != NULL;
    } else {
        SampleBuffers *samples = &p->samples[n % p->window];
        samples_clear(samples);
        for (int i = 0; i < sample_arrays(&p->role->config); i++) {
            const Bytes data = field_data(p->link.fields, sample_array_names[i]);
            buffer_append(&samples->arrays[i], data.data, data.size);
        }
        slot->ready = batch_is_valid(samples, &p->role->config, p->role->plan.batch);
    }
    if (slot->ready)
        unassign(slot);
    else
        link_drop(&p->link, "a batch has the wrong size, or a token outside the vocabulary");
}

/* The least busy loader that is keeping up. */
static Loader *choose_loader(Prefetcher *p) {
    Loader *best = NULL;
    for (Loader *loader = p->loaders; loader < p->loaders + p->loader_count; loader++)
        if (loader->present && !loader->lagging && loader->open < MAX_OPEN &&
            (!best || loader->open < best->open))
            best = loader;
    return best;
}

static bool ask(Prefetcher *p, Loader *loader, int64_t n, double now) {
    Message request = link_message(&p->link, "request");
    message_put_integer(&request, "step", p->first_step + n / p->accumulate);
    message_put_integer(&request, "first", p->first_sample + n * p->batch);
    message_put_integer(&request, "count", p->batch);
    if (!link_send(&p->link, &loader->peer, &request)) {
        recall(p, loader, now);
        loader->present = false;
        return false;
    }
    if (loader->open++ == 0) loader->heard = now;
    p->slots[n % p->window] = (Slot){.loader = loader, .asked = now};
    return true;
}

void prefetcher_poll(Prefetcher *p) {
    while (link_receive(&p->link)) {
        Loader *loader = find_loader(p, &p->link.sender);
        if (link_received(&p->link, "hello"))
            take_hello(p, loader);
        else if (!link_received(&p->link, "batch") && !link_received(&p->link, "fault"))
            link_drop(&p->link, "its type is unknown");
        else if (loader)
            take_reply(p);
        if (!loader) continue;
        loader->heard = clock_now();
        loader->lagging = false;
    }

    double now = clock_now();
    for (Loader *loader = p->loaders; loader < p->loaders + p->loader_count; loader++) {
        loader->lagging |= loader->open > 0 && now > loader->heard + REPEAT_AFTER;
        if (loader->lagging && loader->open > 0 && choose_loader(p)) recall(p, loader, now);
    }
    for (int64_t n = p->head; n < p->head + p->window && n < p->end; n++) {
        const Slot *slot = &p->slots[n % p->window];
        if (slot->ready || slot->loader) continue;
        Loader *loader = choose_loader(p);
        if (!loader) break;
        /* A loader that is gone gives back earlier requests too. */
        if (!ask(p, loader, n, now)) n = p->head - 1;
    }
}

bool prefetcher_await(Prefetcher *p, Error *error) {
    const int64_t patience = p->role->config.run.wait_timeout;
    double warn_at = clock_now() + warn_after, deadline = clock_now() + (double)patience;
    prefetcher_poll(p);
    for (int64_t n = p->head; n < p->head + p->accumulate; n++) {
        const Slot *slot = &p->slots[n % p->window];
        while (!slot->ready) {
            if (!stop_check(error)) return false;
            const int64_t step = p->first_step + n / p->accumulate;
            if (clock_now() > deadline)
                return FAIL(error, FAILURE,
                            "step %s had no batch from a loader within run.wait_timeout=%s s; "
                            "start one, or see its log",
                            label_count(step).text, label_count(patience).text);
            if (clock_now() > warn_at) {
                metrics_say(p->role->metrics, step - 1, "Step %s is waiting for a loader",
                            label_count(step).text);
                warn_at = clock_now() + 6 * warn_after;
            }
            link_wait(&p->link, stop_event(), REPEAT_AFTER / 4);
            prefetcher_poll(p);
        }
        if (slot->fault) return FAIL(error, BAD_INPUT, "%s", slot->fault);
    }
    return true;
}

const SampleBuffers *prefetcher_batch(const Prefetcher *p, int64_t index) {
    return &p->samples[(p->head + index) % p->window];
}

void prefetcher_advance(Prefetcher *p) {
    for (int64_t i = 0; i < p->accumulate; i++) p->slots[p->head++ % p->window] = (Slot){0};
}
