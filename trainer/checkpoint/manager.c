#include "trainer/checkpoint/manager.h"

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/temporary.h"
#include "common/checkpoint/manifest.h"
#include "trainer/checkpoint/final_and_best.h"
#include "trainer/checkpoint/scores.h"

#include <math.h>
#include <pthread.h>
#include <unistd.h>

typedef struct {
    CheckpointId id;
    Tasks awaiting, claimed;
    bool kept;    /* for good */
    bool overdue; /* an earlier attempt could not prune it, since it awaited a score */
    double added;
} Entry;

struct Archive {
    const char *run;
    const Cadence *cadence;
    ArchiveStart start;
    int bell;
    pthread_mutex_t mutex;
    Buffer entries; /* oldest first */
    bool prunes_checkpoints;
    bool unsure; /* a score may not have reached the disk, where the earlier best still counts */
    int64_t good, good_soon;

    Scores scores;
    int64_t newest_scored[TASK_COUNT];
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

static Entry *find(const Archive *a, CheckpointId id) {
    for (size_t i = 0; i < entry_count(a); i++)
        if (same(entries(a)[i].id, id)) return &entries(a)[i];
    return NULL;
}

static Path trash_of(const Archive *a) {
    return path_join(a->run, "checkpoints/.trash");
}

/* Renamed first, so that a crash cannot leave half a folder under a real name. */
static bool discard(Archive *a, Entry *entry, Error *error) {
    const Path path = checkpoint_path(a->run, entry->id), trash = trash_of(a);
    if (path_is_taken(path.text) && rename(path.text, trash.text) != 0)
        return FAIL_ERRNO(error, FAILURE, "cannot prune %s", path_short(path.text));
    a->entries.size -= sizeof *entry;
    memmove(entry, entry + 1, (size_t)(entries(a) + entry_count(a) - entry) * sizeof *entry);
    return tree_clear(trash.text, error);
}

static bool keep_for_good(const Archive *a, CheckpointId id, const char *reason, Error *error) {
    return file_replace(path_join(checkpoint_path(a->run, id).text, "keep").text, bytes_of(reason),
                        error);
}

static void update_good(Archive *a) {
    if (find(a, (CheckpointId){a->good_soon, true})) a->good = a->good_soon;
}

static bool prune(Archive *a, Error *error) {
    update_good(a);
    int64_t newer = 0;
    for (size_t i = a->unsure ? 0 : entry_count(a); i-- > 0;) {
        Entry *entry = &entries(a)[i];
        newer += entry->id.resumable;
        if (entry->kept || entry->awaiting || same(entry->id, a->scores.best) ||
            (entry->id.resumable &&
             (!(a->prunes_checkpoints || entry->overdue) || entry->id.step == a->good ||
              newer <= a->cadence->config->checkpoint.keep)))
            continue;
        const Path path = checkpoint_path(a->run, entry->id);
        entry->kept = path_is_taken(path.text) && !manifest_covers(path.text);
        if (!entry->kept && !discard(a, entry, error)) return false;
    }
    return true;
}

static Tasks unscored(const Archive *a, int64_t step) {
    return tasks_awaited(a->cadence->config) & scores_lacking(&a->scores, step);
}

/* A resume that has lost its scores leaves `best` until it has another. */
static bool place_best(const Archive *a, Error *error) {
    return a->scores.best.step >= 0 ? output_place(a->run, "best", a->scores.best, error)
                                    : a->start.resumed >= 0 || output_remove(a->run, "best", error);
}

static void ask_for_former(Archive *a) {
    Entry *former = find(a, a->scores.former);
    const Config *config = a->cadence->config;
    if (former) former->awaiting |= ranking_task(config) & tasks_awaited(config);
}

/* For a checkpoint that the resume passed over. */
static bool set_damaged_aside(const Archive *a, CheckpointId id, Error *error) {
    const Path path = checkpoint_path(a->run, id);
    return file_rename(path.text, path_format("%s.damaged-%.0f", path.text, clock_wall()).text,
                       error);
}

static bool take_stock(Archive *a, Buffer *damaged, Error *error) {
    Buffer list = {0};
    bool ok = checkpoint_list(a->run, &list, error);
    const CheckpointId *ids = (const void *)list.data;
    for (size_t i = 0; ok && i < list.size / sizeof *ids; i++) {
        const CheckpointId id = ids[i];
        if (id.resumable && id.step > a->start.resumed) {
            ok = set_damaged_aside(a, id, error);
            continue;
        }
        const bool twin = i > 0 && ids[i - 1].step == id.step;
        bool awaits = unscored(a, id.step) && id.step <= a->start.resumed && !twin &&
                      (!id.resumable || step_is_evaluated(a->cadence, id.step));
        if (awaits && !manifest_verify(checkpoint_path(a->run, id).text, NULL, error)) {
            ok = manifest_found_damage(error);
            awaits = false;
            buffer_append(damaged, &(Claim){.id = id, .tasks = unscored(a, id.step)},
                          sizeof(Claim));
        }
        const Entry entry = {.id = id,
                             .awaiting = awaits ? unscored(a, id.step) : 0,
                             .overdue = awaits,
                             .added = clock_now()};
        buffer_append(&a->entries, &entry, sizeof entry);
    }
    buffer_free(&list);
    return ok && (!a->entries.failed || FAIL_MEMORY(error));
}

/* The steps after the checkpoint are about to be trained and scored again. */
static bool rewind_scores(Archive *a, Error *error) {
    Scores *s = &a->scores;
    const int64_t resumed = a->start.resumed;
    /* With nothing to resume, the initial weights may be other ones now. */
    if (!find(a, s->best) || (resumed < 0 && s->best.step == 0)) s->best = none;
    const bool ahead = scores_lacking(s, resumed + 1) != ALL_TASKS;
    for (int t = 0; t < TASK_COUNT; t++) {
        if (s->scored[t] > resumed) s->scored[t] = resumed;
        a->newest_scored[t] = s->scored[t];
    }
    scores_rewind(s, resumed);
    return !ahead || scores_write(s, a->run, error);
}

static bool clear_leftovers(const Archive *a, Error *error) {
    const Path folder = path_join(a->run, "checkpoints");
    temporaries_sweep(folder.text);
    return folder_create(folder.text, error) && tree_clear(trash_of(a).text, error) &&
           tree_clear(path_join(folder.text, WRITING_FOLDER).text, error) &&
           tree_clear(path_join(a->run, SNAPSHOT_FOLDER "/" WRITING_FOLDER).text, error);
}

Archive *archive_open(const char *run_folder, const Cadence *cadence, ArchiveStart start,
                      Buffer *damaged, Error *error) {
    Archive *a = malloc(sizeof *a);
    if (!a) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *a = (Archive){.run = run_folder, .cadence = cadence, .start = start, .bell = bell_create()};
    pthread_mutex_init(&a->mutex, NULL);
    if (!((a->bell >= 0 || FAIL_ERRNO(error, FAILURE, "eventfd")) && clear_leftovers(a, error) &&
          scores_read(&a->scores, run_folder, error) && take_stock(a, damaged, error) &&
          rewind_scores(a, error) && place_best(a, error))) {
        archive_close(a);
        return NULL;
    }
    ask_for_former(a);
    /* One that is gone gave way to the checkpoint that named it. */
    a->good = a->good_soon =
        start.good < 0 || find(a, (CheckpointId){start.good, true}) ? start.good : start.resumed;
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

/* A replay after a crash writes the best folder again. Under other settings, the weights differ. */
static bool make_way(Archive *a, const char *written, Entry *entry, Error *error) {
    const Path path = checkpoint_path(a->run, entry->id);
    if (manifest_same_weights(written, path.text)) return tree_clear(written, error);
    if (same(entry->id, a->scores.best) || !manifest_covers(path.text)) {
        if (same(entry->id, a->scores.best)) a->scores.best = none;
        if (!scores_write(&a->scores, a->run, error) ||
            !file_rename(path.text, path_format("%s.replaced-%.0f", path.text, clock_wall()).text,
                         error))
            return false;
    }
    return discard(a, entry, error);
}

static int oldest_first(const void *a, const void *b) {
    return checkpoint_order(&((const Entry *)a)->id, &((const Entry *)b)->id);
}

static bool add(Archive *a, const char *written, CheckpointId id, Tasks awaiting, Error *error) {
    if (find(a, id) && !make_way(a, written, find(a, id), error)) return false;
    if (!find(a, id)) {
        if (!file_rename(written, checkpoint_path(a->run, id).text, error)) return false;
        buffer_append(&a->entries, &(Entry){.id = id}, sizeof(Entry));
        if (a->entries.failed) return FAIL_MEMORY(error);
        qsort(a->entries.data, entry_count(a), sizeof(Entry), oldest_first);
    }
    *find(a, id) = (Entry){.id = id, .awaiting = awaiting, .added = clock_now()};
    a->prunes_checkpoints |= id.resumable;
    return true;
}

bool archive_add(Archive *a, const char *written, CheckpointId id, bool awaits_score,
                 Error *error) {
    pthread_mutex_lock(&a->mutex);
    const bool ok =
        add(a, written, id, awaits_score ? tasks_awaited(a->cadence->config) : 0, error);
    pthread_mutex_unlock(&a->mutex);
    bell_ring(a->bell);
    return ok;
}

bool archive_prune(Archive *a, Error *error) {
    pthread_mutex_lock(&a->mutex);
    const bool ok = prune(a, error);
    pthread_mutex_unlock(&a->mutex);
    return ok;
}

void archive_mark_good(Archive *a, int64_t step) {
    pthread_mutex_lock(&a->mutex);
    update_good(a);
    a->good_soon = step;
    pthread_mutex_unlock(&a->mutex);
    bell_ring(a->bell);
}

int64_t archive_good(Archive *a) {
    pthread_mutex_lock(&a->mutex);
    update_good(a);
    const int64_t good = a->good;
    pthread_mutex_unlock(&a->mutex);
    return good;
}

bool archive_extend(Archive *a, Error *error) {
    const CheckpointId end = {a->start.resumed, true};
    pthread_mutex_lock(&a->mutex);
    const bool ok =
        (!manifest_same_weights(path_join(a->run, "final").text,
                                checkpoint_path(a->run, end).text) ||
         keep_for_good(a, end, "The run's end, before it was trained further.\n", error)) &&
        output_remove(a->run, "final", error);
    pthread_mutex_unlock(&a->mutex);
    return ok;
}

bool archive_finish(Archive *a, int64_t step, Error *error) {
    pthread_mutex_lock(&a->mutex);
    a->prunes_checkpoints |= !path_is_taken(path_join(a->run, "final").text);
    const bool ok =
        prune(a, error) && output_place(a->run, "final", (CheckpointId){step, true}, error);
    pthread_mutex_unlock(&a->mutex);
    return ok;
}

Claim archive_claim(Archive *a, Tasks tasks) {
    pthread_mutex_lock(&a->mutex);
    /* Early stopping needs its scores in order. */
    for (size_t i = 0; a->cadence->config->eval.patience > 0 && i < entry_count(a); i++)
        tasks &= ~entries(a)[i].claimed;
    Claim claim = {.id = none};
    for (size_t i = 0; !claim.tasks && i < entry_count(a); i++) {
        Entry *entry = &entries(a)[i];
        const Tasks open = entry->awaiting & ~entry->claimed & tasks;
        if (open)
            claim = (Claim){.id = entry->id,
                            .tasks = open,
                            .again = same(entry->id, a->scores.former) &&
                                     open == ranking_task(a->cadence->config),
                            .age = clock_now() - entry->added};
        entry->claimed |= open;
    }
    pthread_mutex_unlock(&a->mutex);
    return claim;
}

static void end_claim(Archive *a, const Claim *claim, bool done) {
    Entry *entry = find(a, claim->id);
    if (entry) entry->claimed &= ~claim->tasks;
    if (entry && done) entry->awaiting &= ~claim->tasks;
}

void archive_release(Archive *a, const Claim *claim) {
    pthread_mutex_lock(&a->mutex);
    end_claim(a, claim, false);
    pthread_mutex_unlock(&a->mutex);
}

void archive_forgo(Archive *a, const Claim *claim) {
    pthread_mutex_lock(&a->mutex);
    end_claim(a, claim, true);
    pthread_mutex_unlock(&a->mutex);
}

static bool rank(Archive *a, const Claim *claim, double value, uint64_t basis, Error *error) {
    Scores *s = &a->scores;
    const CheckpointId id = claim->id;
    if (same(id, s->former)) {
        s->former = none;
        if (basis == s->basis) scores_challenge(s, id, value);
        return true;
    }
    const bool anew = isfinite(value) && basis != s->basis;
    scores_rewind(s, anew ? -1 : id.step - 1);
    if (a->cadence->config->eval.patience > 0)
        buffer_append(&s->history, &(PastScore){id.step, value}, sizeof(PastScore));
    /* It may lose now, and still be the best by the earlier measure. */
    if (anew && s->best.step >= 0 && !same(s->best, id)) {
        if (!keep_for_good(a, s->best, "The best before the evaluation changed.\n", error))
            return false;
        s->former = s->best;
        ask_for_former(a);
    }
    if (anew) {
        s->best = none;
        s->basis = basis;
    }
    scores_challenge(s, id, value);
    return true;
}

/* Evaluators may finish out of order, so a task has come only as far as its oldest open work. */
static void advance_scored(Archive *a, const Claim *claim) {
    for (int t = 0; t < TASK_COUNT; t++) {
        if (!(claim->tasks & 1U << t)) continue;
        if (claim->id.step > a->newest_scored[t]) a->newest_scored[t] = claim->id.step;
        a->scores.scored[t] = a->newest_scored[t];
        for (const Entry *e = entries(a); e < entries(a) + entry_count(a); e++)
            if (e->awaiting & 1U << t && !same(e->id, claim->id) &&
                !same(e->id, a->scores.former) && e->id.step <= a->scores.scored[t])
                a->scores.scored[t] = e->id.step - 1;
    }
}

bool archive_score(Archive *a, const Claim *claim, double value, uint64_t basis, Error *error) {
    pthread_mutex_lock(&a->mutex);
    advance_scored(a, claim);
    const bool ok = (!(claim->tasks & ranking_task(a->cadence->config)) ||
                     rank(a, claim, value, basis + (uint64_t)a->start.edits, error)) &&
                    scores_write(&a->scores, a->run, error) &&
                    (!same(a->scores.best, claim->id) || place_best(a, error));
    end_claim(a, claim, ok);
    a->unsure |= !ok;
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

int64_t archive_waiting(Archive *a, Tasks tasks) {
    int64_t count = 0;
    pthread_mutex_lock(&a->mutex);
    for (size_t i = 0; i < entry_count(a); i++) count += (entries(a)[i].awaiting & tasks) != 0;
    pthread_mutex_unlock(&a->mutex);
    return count;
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
