#include "trainer/archive.h"

#include "common/base/files.h"

#include "common/base/process.h"
#include "common/checkpoint/manifest.h"
#include "trainer/scores.h"

#include <math.h>
#include <pthread.h>
#include <unistd.h>

/* An evaluator within this many seconds of the trainer is not slow, and misses nothing. */
static const double grace = 3;

typedef struct {
    CheckpointId id;
    Tasks awaiting, claimed;
    double added;
} Entry;

struct Archive {
    const char *run;
    const Cadence *cadence;
    int bell;
    pthread_mutex_t mutex;
    Buffer entries; /* oldest first */
    int64_t skipped[TASK_COUNT];

    Scores scores;
};

static const CheckpointId none = {-1, false};

static bool same(CheckpointId a, CheckpointId b) {
    return a.step == b.step && a.resumable == b.resumable;
}

static Entry *entries(const Archive *a) {
    return (void *)a->entries.data;
}

static size_t entry_count(const Archive *a) {
    return a->entries.size / sizeof(Entry);
}

/* Renamed first, so that a crash cannot leave half a folder under a real name. */
static void discard(Archive *a, size_t index) {
    Entry *entry = &entries(a)[index];
    Path trash = path_join(a->run, "checkpoints/.trash");
    tree_remove(trash.text);
    if (rename(checkpoint_path(a->run, entry->id).text, trash.text) == 0) tree_remove(trash.text);
    a->entries.size -= sizeof *entry;
    memmove(entry, entry + 1, (entry_count(a) - index) * sizeof *entry);
}

static Path keep_mark(const Archive *a, CheckpointId id) {
    return path_join(checkpoint_path(a->run, id).text, "keep");
}

/* Gives up on folders that newer ones have waited behind for too long. */
static void skip_stale(Archive *a, int task) {
    const Tasks bit = 1U << task;
    double superseded = INFINITY, now = clock_now();
    for (size_t i = entry_count(a); i-- > 0;) {
        Entry *entry = &entries(a)[i];
        if (!(entry->awaiting & bit)) continue;
        if (now >= superseded + grace && !(entry->claimed & bit)) {
            entry->awaiting &= ~bit;
            a->skipped[task]++;
        }
        superseded = entry->added;
    }
}

static void prune(Archive *a) {
    const Config *config = a->cadence->config;
    for (int t = 0; config->eval.patience == 0 && t < TASK_COUNT; t++) skip_stale(a, t);
    int64_t newer = 0;
    for (size_t i = entry_count(a); i-- > 0;) {
        const Entry *entry = &entries(a)[i];
        newer += entry->id.resumable;
        if (entry->awaiting || same(entry->id, a->scores.best) ||
            (entry->id.resumable && newer <= config->checkpoint.keep) ||
            path_exists(keep_mark(a, entry->id).text))
            continue;
        discard(a, i);
    }
}

static Tasks unscored(const Archive *a, int64_t step) {
    return tasks_awaited(a->cadence->config) & scores_lacking(&a->scores, step);
}

static bool link_best(const Archive *a, Error *error) {
    Path link = path_join(a->run, "best");
    if (a->scores.best.step >= 0)
        return link_replace(link.text, checkpoint_name(a->scores.best).text, error);
    link_remove(link.text);
    return true;
}

static bool is_whole(const Archive *a, CheckpointId id) {
    Error cause;
    bool whole = manifest_verify(checkpoint_path(a->run, id).text, NULL, &cause);
    if (!whole) say("warning: %s; it will not be scored", cause.message);
    return whole;
}

static bool take_stock(Archive *a, int64_t resumed, Error *error) {
    Buffer list = {0};
    bool ok = checkpoint_list(a->run, &list, error);
    const CheckpointId *ids = (const void *)list.data;
    for (size_t i = 0; ok && i < list.size / sizeof *ids; i++) {
        CheckpointId id = ids[i];
        /* The resume passed over it, so it is damaged. */
        if (id.resumable && id.step > resumed) {
            Path path = checkpoint_path(a->run, id);
            ok = file_rename(path.text,
                             path_format("%s.damaged-%.0f", path.text, clock_wall()).text, error);
            continue;
        }
        bool twin = i > 0 && ids[i - 1].step == id.step;
        const bool awaits = unscored(a, id.step) && id.step <= resumed && !twin &&
                            step_is_evaluated(a->cadence, id.step) && is_whole(a, id);
        const Entry entry = {id, awaits ? unscored(a, id.step) : 0, .added = clock_now()};
        buffer_append(&a->entries, &entry, sizeof entry);
    }
    buffer_free(&list);
    /* With nothing to resume, the earlier attempt may have been another run altogether. */
    if (resumed < 0 || !path_exists(checkpoint_path(a->run, a->scores.best).text))
        a->scores.best = none;
    return ok && (!a->entries.failed || FAIL_MEMORY(error));
}

Archive *archive_open(const char *run_folder, const Cadence *cadence, int64_t resumed,
                      Error *error) {
    Archive *a = malloc(sizeof *a);
    if (!a) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *a = (Archive){run_folder, cadence, bell_create()};
    pthread_mutex_init(&a->mutex, NULL);
    bool ok = (a->bell >= 0 || FAIL_ERRNO(error, FAILURE, "eventfd")) &&
              folder_create(path_join(run_folder, "checkpoints").text, error) &&
              scores_read(&a->scores, run_folder, error) && take_stock(a, resumed, error) &&
              link_best(a, error);
    if (ok && scores_lacking(&a->scores, resumed + 1) != ALL_TASKS) {
        for (int t = 0; t < TASK_COUNT; t++)
            if (a->scores.scored[t] > resumed) a->scores.scored[t] = resumed;
        scores_rewind(&a->scores, resumed);
        ok = scores_write(&a->scores, a->run, error);
    }
    if (!ok) {
        archive_close(a);
        return NULL;
    }
    prune(a);
    return a;
}

void archive_close(Archive *a) {
    if (!a) return;
    if (a->bell >= 0) close(a->bell);
    pthread_mutex_destroy(&a->mutex);
    buffer_free(&a->entries);
    buffer_free(&a->scores.history);
    free(a);
}

int archive_bell(const Archive *a) {
    return a->bell;
}

bool archive_add(Archive *a, const char *written, CheckpointId id, bool awaits_score,
                 Error *error) {
    pthread_mutex_lock(&a->mutex);
    /* A replay after a crash writes the best folder again. */
    for (size_t i = entry_count(a); i-- > 0;)
        if (same(entries(a)[i].id, id)) discard(a, i);
    bool ok = file_rename(written, checkpoint_path(a->run, id).text, error);
    if (ok) {
        const Entry entry = {id, awaits_score ? tasks_awaited(a->cadence->config) : 0,
                             .added = clock_now()};
        buffer_append(&a->entries, &entry, sizeof entry);
        ok = !a->entries.failed || FAIL_MEMORY(error);
        prune(a);
    }
    pthread_mutex_unlock(&a->mutex);
    if (ok && awaits_score) bell_ring(a->bell);
    return ok;
}

Claim archive_claim(Archive *a, Tasks tasks) {
    pthread_mutex_lock(&a->mutex);
    prune(a);
    /* Early stopping needs its scores in order. */
    for (size_t i = 0; a->cadence->config->eval.patience > 0 && i < entry_count(a); i++)
        tasks &= ~entries(a)[i].claimed;
    Claim claim = {none};
    for (int t = 0; t < TASK_COUNT; t++) {
        if (!(tasks & 1U << t)) continue;
        if (a->skipped[t] > claim.skipped) claim.skipped = a->skipped[t];
        a->skipped[t] = 0;
    }
    Entry *chosen = NULL;
    for (size_t i = 0; i < entry_count(a); i++) {
        Entry *entry = &entries(a)[i];
        const Tasks open = entry->awaiting & ~entry->claimed & tasks;
        /* An evaluator that has fallen behind goes straight to the newest. */
        if (!open || (chosen && claim.skipped == 0)) continue;
        if (chosen) chosen->awaiting &= ~(claim.tasks & open);
        claim =
            (Claim){entry->id, open, claim.skipped + (chosen != NULL), clock_now() - entry->added};
        chosen = entry;
    }
    if (chosen) chosen->claimed |= claim.tasks;
    pthread_mutex_unlock(&a->mutex);
    return claim;
}

static void end_claim(Archive *a, const Claim *claim, bool done) {
    for (size_t i = 0; i < entry_count(a); i++) {
        Entry *entry = &entries(a)[i];
        if (!same(entry->id, claim->id)) continue;
        entry->claimed &= ~claim->tasks;
        if (done) entry->awaiting &= ~claim->tasks;
    }
}

void archive_release(Archive *a, const Claim *claim) {
    pthread_mutex_lock(&a->mutex);
    end_claim(a, claim, false);
    pthread_mutex_unlock(&a->mutex);
}

static bool rank(Archive *a, CheckpointId id, double value, uint64_t basis, Error *error) {
    Scores *s = &a->scores;
    scores_rewind(s, isfinite(value) && basis != s->basis ? -1 : id.step - 1);
    if (a->cadence->config->eval.patience > 0)
        buffer_append(&s->history, &(PastScore){id.step, value}, sizeof(PastScore));
    if (!isfinite(value) ||
        (s->best.step >= 0 && basis == s->basis && value >= s->best_value && !same(s->best, id)))
        return true;
    /* A best under other settings cannot be compared, so it is not ours to delete. */
    if (s->best.step >= 0 && basis != s->basis &&
        !file_replace(keep_mark(a, s->best).text,
                      bytes_of("The best before the evaluation changed.\n"), error))
        return false;
    s->best = id;
    s->best_value = value;
    s->basis = basis;
    return true;
}

bool archive_score(Archive *a, const Claim *claim, double value, uint64_t basis, Error *error) {
    pthread_mutex_lock(&a->mutex);
    for (int t = 0; t < TASK_COUNT; t++)
        if (claim->tasks & scores_lacking(&a->scores, claim->id.step) & 1U << t)
            a->scores.scored[t] = claim->id.step;
    const bool ok = (!(claim->tasks & ranking_task(a->cadence->config)) ||
                     rank(a, claim->id, value, basis, error)) &&
                    scores_write(&a->scores, a->run, error) &&
                    (!same(a->scores.best, claim->id) || link_best(a, error));
    end_claim(a, claim, ok);
    if (ok) prune(a);
    pthread_mutex_unlock(&a->mutex);
    return ok;
}

Tasks archive_outstanding(Archive *a, int64_t step) {
    Tasks tasks = 0;
    pthread_mutex_lock(&a->mutex);
    for (size_t i = 0; i < entry_count(a); i++)
        if (entries(a)[i].id.step <= step) tasks |= entries(a)[i].awaiting;
    pthread_mutex_unlock(&a->mutex);
    return tasks;
}

int64_t archive_stalled(Archive *a, int64_t step) {
    pthread_mutex_lock(&a->mutex);
    const int64_t stalled = scores_stalled(&a->scores, a->cadence, step);
    pthread_mutex_unlock(&a->mutex);
    return stalled;
}

void archive_demand_score(Archive *a, int64_t step) {
    Entry *first = NULL;
    pthread_mutex_lock(&a->mutex);
    for (size_t i = entry_count(a); i-- > 0;)
        if (entries(a)[i].id.step == step && (!first || !first->awaiting)) first = &entries(a)[i];
    if (first) first->awaiting |= unscored(a, step);
    pthread_mutex_unlock(&a->mutex);
    bell_ring(a->bell);
}
