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
    bool awaiting;
    double added;
} Entry;

struct Archive {
    const char *run;
    const Cadence *cadence;
    int bell;
    pthread_mutex_t mutex;
    Buffer entries; /* oldest first */
    CheckpointId claimed;
    int64_t skipped;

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

static void prune(Archive *a) {
    const Config *config = a->cadence->config;
    Entry *all = entries(a);
    int64_t newer = 0;
    double superseded = INFINITY, now = clock_now();
    for (size_t i = entry_count(a); i-- > 0;) {
        Entry *entry = &all[i];
        if (entry->awaiting) {
            entry->awaiting = config->eval.patience > 0 || now < superseded + grace ||
                              same(entry->id, a->claimed);
            a->skipped += !entry->awaiting;
            superseded = entry->added;
        }
        newer += entry->id.resumable;
        if (entry->awaiting || same(entry->id, a->scores.best) ||
            (entry->id.resumable && newer <= config->checkpoint.keep) ||
            path_exists(keep_mark(a, entry->id).text))
            continue;
        discard(a, i);
    }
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
        Entry entry = {id,
                       id.step > a->scores.scored && id.step <= resumed && !twin &&
                           step_is_evaluated(a->cadence, id.step) && is_whole(a, id),
                       clock_now()};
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
    *a = (Archive){run_folder, cadence, bell_create(), .claimed = none};
    pthread_mutex_init(&a->mutex, NULL);
    bool ok = (a->bell >= 0 || FAIL_ERRNO(error, FAILURE, "eventfd")) &&
              folder_create(path_join(run_folder, "checkpoints").text, error) &&
              scores_read(&a->scores, run_folder, error) && take_stock(a, resumed, error) &&
              link_best(a, error);
    if (ok && a->scores.scored > resumed) {
        a->scores.scored = resumed;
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
        buffer_append(&a->entries, &(Entry){id, awaits_score, clock_now()}, sizeof(Entry));
        ok = !a->entries.failed || FAIL_MEMORY(error);
        prune(a);
    }
    pthread_mutex_unlock(&a->mutex);
    if (ok && awaits_score) bell_ring(a->bell);
    return ok;
}

bool archive_claim(Archive *a, Claim *claim) {
    pthread_mutex_lock(&a->mutex);
    a->claimed = none;
    prune(a);
    Entry *chosen = NULL;
    for (size_t i = 0; i < entry_count(a); i++) {
        Entry *entry = &entries(a)[i];
        /* An evaluator that has fallen behind goes straight to the newest. */
        if (!entry->awaiting || (chosen && a->skipped == 0)) continue;
        if (chosen) {
            chosen->awaiting = false;
            a->skipped++;
        }
        chosen = entry;
    }
    if (chosen) a->claimed = chosen->id;
    *claim = (Claim){a->claimed, a->skipped, chosen ? clock_now() - chosen->added : 0};
    a->skipped = 0;
    pthread_mutex_unlock(&a->mutex);
    return chosen != NULL;
}

bool archive_score(Archive *a, double value, uint64_t basis, Error *error) {
    pthread_mutex_lock(&a->mutex);
    a->scores.scored = a->claimed.step;
    scores_rewind(&a->scores,
                  isfinite(value) && basis != a->scores.basis ? -1 : a->claimed.step - 1);
    if (a->cadence->config->eval.patience > 0)
        buffer_append(&a->scores.history, &(PastScore){a->claimed.step, value}, sizeof(PastScore));
    bool better =
        isfinite(value) && (a->scores.best.step < 0 || basis != a->scores.basis ||
                            value < a->scores.best_value || same(a->scores.best, a->claimed));
    /* A best under other settings cannot be compared, so it is not ours to delete. */
    if (better && a->scores.best.step >= 0 && basis != a->scores.basis &&
        !file_replace(keep_mark(a, a->scores.best).text,
                      bytes_of("The best before the evaluation changed.\n"), error)) {
        pthread_mutex_unlock(&a->mutex);
        return false;
    }
    if (better) {
        a->scores.best = a->claimed;
        a->scores.best_value = value;
        a->scores.basis = basis;
    }
    bool ok = scores_write(&a->scores, a->run, error) && (!better || link_best(a, error));
    for (size_t i = 0; ok && i < entry_count(a); i++)
        if (same(entries(a)[i].id, a->claimed)) entries(a)[i].awaiting = false;
    if (ok) prune(a);
    pthread_mutex_unlock(&a->mutex);
    return ok;
}

bool archive_settled(Archive *a, int64_t step) {
    bool settled = true;
    pthread_mutex_lock(&a->mutex);
    for (size_t i = 0; i < entry_count(a); i++)
        settled &= !entries(a)[i].awaiting || entries(a)[i].id.step > step;
    pthread_mutex_unlock(&a->mutex);
    return settled;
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
    if (first && a->scores.scored < step) first->awaiting = true;
    pthread_mutex_unlock(&a->mutex);
    bell_ring(a->bell);
}
