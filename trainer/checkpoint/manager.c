#include "trainer/checkpoint/manager.h"

#include "common/base/allocate.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/temporary.h"
#include "common/base/thread.h"
#include "common/checkpoint/manifest.h"
#include "trainer/checkpoint/final_and_best.h"
#include "trainer/checkpoint/scores.h"

#include <math.h>
#include <unistd.h>

typedef struct {
    CheckpointId id;
    Tasks awaiting, claimed;
    bool kept;    /* for good */
    bool overdue; /* an earlier attempt could not prune it, since it awaited a score */
    double added;
} Entry;

struct CheckpointManager {
    const char *run;
    const Intervals *intervals;
    ResumePoint start;
    int event;
    pthread_mutex_t mutex;
    Buffer entries; /* oldest first */
    bool prunes_checkpoints;
    bool score_unsaved; /* a score may not have reached the disk, where the earlier best still
                           counts */
    int64_t good, pending_good;

    Scores scores;
    int64_t newest_scored[TASK_COUNT];
};

static const CheckpointId none = {.step = -1};

static bool same(CheckpointId a, CheckpointId b) {
    return a.step == b.step && a.resumable == b.resumable;
}

static Entry *entries(const CheckpointManager *m) {
    return (void *)m->entries.data;
}

static size_t entry_count(const CheckpointManager *m) {
    return m->entries.size / sizeof(Entry);
}

static Entry *find(const CheckpointManager *m, CheckpointId id) {
    for (size_t i = 0; i < entry_count(m); i++)
        if (same(entries(m)[i].id, id)) return &entries(m)[i];
    return NULL;
}

static Path trash_of(const CheckpointManager *m) {
    return path_join(m->run, "checkpoints/.trash");
}

/* Renamed first, so that a crash cannot leave half a folder under a real name. */
static bool discard(CheckpointManager *m, Entry *entry, Error *error) {
    const Path path = checkpoint_path(m->run, entry->id), trash = trash_of(m);
    if (path_is_taken(path.text) && rename(path.text, trash.text) != 0)
        return FAIL_ERRNO(error, FAILURE, "cannot prune %s", path_short(path.text));
    m->entries.size -= sizeof *entry;
    memmove(entry, entry + 1, (size_t)(entries(m) + entry_count(m) - entry) * sizeof *entry);
    return tree_clear(trash.text, error);
}

static bool keep_permanently(const CheckpointManager *m, CheckpointId id, const char *reason,
                             Error *error) {
    return file_replace(path_join(checkpoint_path(m->run, id).text, "keep").text, bytes_of(reason),
                        error);
}

static void update_good(CheckpointManager *m) {
    if (find(m, resumable_at(m->pending_good))) m->good = m->pending_good;
}

static bool prune(CheckpointManager *m, Error *error) {
    update_good(m);
    int64_t newer = 0;
    for (size_t i = m->score_unsaved ? 0 : entry_count(m); i-- > 0;) {
        Entry *entry = &entries(m)[i];
        newer += entry->id.resumable;
        if (entry->kept || entry->awaiting || same(entry->id, m->scores.best) ||
            (entry->id.resumable &&
             (!(m->prunes_checkpoints || entry->overdue) || entry->id.step == m->good ||
              newer <= m->intervals->config->checkpoint.keep)))
            continue;
        const Path path = checkpoint_path(m->run, entry->id);
        entry->kept = path_is_taken(path.text) && !manifest_covers(path.text);
        if (!entry->kept && !discard(m, entry, error)) return false;
    }
    return true;
}

static Tasks unscored(const CheckpointManager *m, int64_t step) {
    return tasks_awaited(m->intervals->config) & scores_lacking(&m->scores, step);
}

/* A resume that has lost its scores leaves `best` until it has another. */
static bool place_best(const CheckpointManager *m, Error *error) {
    return m->scores.best.step >= 0
               ? final_or_best_place(m->run, "best", m->scores.best, error)
               : m->start.resumed >= 0 || final_or_best_remove(m->run, "best", error);
}

static void rescore_former_best(CheckpointManager *m) {
    Entry *former = find(m, m->scores.former);
    const Config *config = m->intervals->config;
    if (former) former->awaiting |= ranking_task(config) & tasks_awaited(config);
}

/* For a checkpoint that the resume passed over. */
static bool set_damaged_aside(const CheckpointManager *m, CheckpointId id, Error *error) {
    const Path path = checkpoint_path(m->run, id);
    return file_rename(path.text, path_format("%s.damaged-%.0f", path.text, clock_wall()).text,
                       error);
}

static bool list_existing(CheckpointManager *m, Buffer *damaged, Error *error) {
    SCOPED(buffer_free) Buffer list = {0};
    bool ok = checkpoint_list(m->run, &list, error);
    const CheckpointId *ids = (const void *)list.data;
    for (size_t i = 0; ok && i < list.size / sizeof *ids; i++) {
        const CheckpointId id = ids[i];
        if (id.resumable && id.step > m->start.resumed) {
            ok = set_damaged_aside(m, id, error);
            continue;
        }
        const bool twin = i > 0 && ids[i - 1].step == id.step;
        bool awaits = unscored(m, id.step) && id.step <= m->start.resumed && !twin &&
                      (!id.resumable || step_is_evaluated(m->intervals, id.step));
        if (awaits && !manifest_verify(checkpoint_path(m->run, id).text, NULL, error)) {
            ok = manifest_found_damage(error);
            awaits = false;
            buffer_append(damaged, &(EvalJob){.id = id, .tasks = unscored(m, id.step)},
                          sizeof(EvalJob));
        }
        const Entry entry = {.id = id,
                             .awaiting = awaits ? unscored(m, id.step) : 0,
                             .overdue = awaits,
                             .added = clock_now()};
        buffer_append(&m->entries, &entry, sizeof entry);
    }
    return ok && buffer_check(&m->entries, error);
}

/* The steps after the checkpoint are about to be trained and scored again. */
static bool rewind_scores(CheckpointManager *m, Error *error) {
    Scores *s = &m->scores;
    const int64_t resumed = m->start.resumed;
    /* With nothing to resume, the initial weights may be other ones now. */
    if (!find(m, s->best) || (resumed < 0 && s->best.step == 0)) s->best = none;
    const bool ahead = scores_lacking(s, resumed + 1) != ALL_TASKS;
    for (int t = 0; t < TASK_COUNT; t++) {
        if (s->scored[t] > resumed) s->scored[t] = resumed;
        m->newest_scored[t] = s->scored[t];
    }
    scores_rewind(s, resumed);
    return !ahead || scores_write(s, m->run, error);
}

static bool clear_leftovers(const CheckpointManager *m, Error *error) {
    const Path folder = path_join(m->run, "checkpoints");
    temporaries_sweep(folder.text);
    /* A rank of an earlier attempt may still hold files there, or add some. Each attempt has a
     * folder of its own within it, so what is left does no harm, and goes at the next start. */
    tree_remove(path_join(folder.text, WRITING_FOLDER).text);
    return folder_create(folder.text, error) && tree_clear(trash_of(m).text, error) &&
           tree_clear(path_join(m->run, SNAPSHOT_FOLDER "/" WRITING_FOLDER).text, error);
}

CheckpointManager *manager_open(const char *run_folder, const Intervals *intervals,
                                ResumePoint start, Buffer *damaged, Error *error) {
    CheckpointManager *m = allocate(1, sizeof *m, error);
    if (!m) return NULL;
    *m = (CheckpointManager){
        .run = run_folder, .intervals = intervals, .start = start, .event = event_create()};
    pthread_mutex_init(&m->mutex, NULL);
    if (!((m->event >= 0 || FAIL_ERRNO(error, FAILURE, "eventfd")) && clear_leftovers(m, error) &&
          scores_read(&m->scores, run_folder, error) && list_existing(m, damaged, error) &&
          rewind_scores(m, error) && place_best(m, error))) {
        manager_close(m);
        return NULL;
    }
    rescore_former_best(m);
    /* If it has been pruned, the resumed checkpoint takes its place. */
    m->good = m->pending_good =
        start.good < 0 || find(m, resumable_at(start.good)) ? start.good : start.resumed;
    return m;
}

void manager_close(CheckpointManager *m) {
    if (!m) return;
    if (m->event >= 0) close(m->event);
    pthread_mutex_destroy(&m->mutex);
    buffer_free(&m->entries);
    buffer_free(&m->scores.history);
    free(m);
}

int manager_event(const CheckpointManager *m) {
    return m->event;
}

/* A replay after a crash writes the best folder again. Under other settings, the weights differ. */
static bool replace_existing(CheckpointManager *m, const char *written, Entry *entry,
                             Error *error) {
    const Path path = checkpoint_path(m->run, entry->id);
    if (manifest_same_weights(written, path.text)) return tree_clear(written, error);
    if (same(entry->id, m->scores.best) || !manifest_covers(path.text)) {
        if (same(entry->id, m->scores.best)) m->scores.best = none;
        if (!scores_write(&m->scores, m->run, error) ||
            !file_rename(path.text, path_format("%s.replaced-%.0f", path.text, clock_wall()).text,
                         error))
            return false;
    }
    return discard(m, entry, error);
}

static int oldest_first(const void *a, const void *b) {
    return checkpoint_order(&((const Entry *)a)->id, &((const Entry *)b)->id);
}

bool manager_commit(CheckpointManager *m, const char *written, CheckpointId id, bool awaits_score,
                    Error *error) {
    const Tasks awaiting = awaits_score ? tasks_awaited(m->intervals->config) : 0;
    LOCK_UNTIL_RETURN(&m->mutex);
    if (find(m, id) && !replace_existing(m, written, find(m, id), error)) return false;
    if (!find(m, id)) {
        if (!file_rename(written, checkpoint_path(m->run, id).text, error)) return false;
        buffer_append(&m->entries, &(Entry){.id = id}, sizeof(Entry));
        if (m->entries.failed) return FAIL_MEMORY(error);
        qsort(m->entries.data, entry_count(m), sizeof(Entry), oldest_first);
    }
    *find(m, id) = (Entry){.id = id, .awaiting = awaiting, .added = clock_now()};
    m->prunes_checkpoints |= id.resumable;
    event_signal(m->event);
    return true;
}

bool manager_prune(CheckpointManager *m, Error *error) {
    LOCK_UNTIL_RETURN(&m->mutex);
    return prune(m, error);
}

void manager_mark_good(CheckpointManager *m, int64_t step) {
    LOCK_UNTIL_RETURN(&m->mutex);
    update_good(m);
    m->pending_good = step;
    event_signal(m->event);
}

int64_t manager_good(CheckpointManager *m) {
    LOCK_UNTIL_RETURN(&m->mutex);
    update_good(m);
    return m->good;
}

bool manager_reopen(CheckpointManager *m, Error *error) {
    const CheckpointId end = resumable_at(m->start.resumed);
    LOCK_UNTIL_RETURN(&m->mutex);
    return (!manifest_same_weights(path_join(m->run, "final").text,
                                   checkpoint_path(m->run, end).text) ||
            keep_permanently(m, end, "The run's end, before it was trained further.\n", error)) &&
           final_or_best_remove(m->run, "final", error);
}

bool manager_finish(CheckpointManager *m, int64_t step, Error *error) {
    LOCK_UNTIL_RETURN(&m->mutex);
    m->prunes_checkpoints |= !path_is_taken(path_join(m->run, "final").text);
    return prune(m, error) && final_or_best_place(m->run, "final", resumable_at(step), error);
}

EvalJob manager_claim(CheckpointManager *m, Tasks tasks) {
    LOCK_UNTIL_RETURN(&m->mutex);
    /* Early stopping needs its scores in order. */
    for (size_t i = 0; m->intervals->config->eval.patience > 0 && i < entry_count(m); i++)
        tasks &= ~entries(m)[i].claimed;
    EvalJob job = {.id = none};
    for (size_t i = 0; !job.tasks && i < entry_count(m); i++) {
        Entry *entry = &entries(m)[i];
        const Tasks open = entry->awaiting & ~entry->claimed & tasks;
        if (open)
            job = (EvalJob){.id = entry->id,
                            .tasks = open,
                            .rescore = same(entry->id, m->scores.former) &&
                                       open == ranking_task(m->intervals->config),
                            .age = clock_now() - entry->added};
        entry->claimed |= open;
    }
    return job;
}

static void end_job(CheckpointManager *m, const EvalJob *job, bool done) {
    Entry *entry = find(m, job->id);
    if (entry) entry->claimed &= ~job->tasks;
    if (entry && done) entry->awaiting &= ~job->tasks;
}

void manager_end_job(CheckpointManager *m, const EvalJob *job, bool done) {
    LOCK_UNTIL_RETURN(&m->mutex);
    end_job(m, job, done);
}

static bool rank(CheckpointManager *m, const EvalJob *job, double value, uint64_t basis,
                 Error *error) {
    Scores *s = &m->scores;
    const CheckpointId id = job->id;
    if (same(id, s->former)) {
        s->former = none;
        if (basis == s->basis) scores_offer_best(s, id, value);
        return true;
    }
    const bool anew = isfinite(value) && basis != s->basis;
    scores_rewind(s, anew ? -1 : id.step - 1);
    if (m->intervals->config->eval.patience > 0)
        buffer_append(&s->history, &(PastScore){.step = id.step, .value = value},
                      sizeof(PastScore));
    /* It may lose now, and still be the best by the earlier measure. */
    if (anew && s->best.step >= 0 && !same(s->best, id)) {
        if (!keep_permanently(m, s->best, "The best before the evaluation changed.\n", error))
            return false;
        s->former = s->best;
        rescore_former_best(m);
    }
    if (anew) {
        s->best = none;
        s->basis = basis;
    }
    scores_offer_best(s, id, value);
    return true;
}

/* Evaluators may finish out of order, so a task has come only as far as its oldest open work. */
static void advance_scored(CheckpointManager *m, const EvalJob *job) {
    for (int t = 0; t < TASK_COUNT; t++) {
        if (!(job->tasks & 1U << t)) continue;
        if (job->id.step > m->newest_scored[t]) m->newest_scored[t] = job->id.step;
        m->scores.scored[t] = m->newest_scored[t];
        for (const Entry *e = entries(m); e < entries(m) + entry_count(m); e++)
            if (e->awaiting & 1U << t && !same(e->id, job->id) && !same(e->id, m->scores.former) &&
                e->id.step <= m->scores.scored[t])
                m->scores.scored[t] = e->id.step - 1;
    }
}

bool manager_score(CheckpointManager *m, const EvalJob *job, double value, uint64_t basis,
                   Error *error) {
    LOCK_UNTIL_RETURN(&m->mutex);
    advance_scored(m, job);
    const bool ok = (!(job->tasks & ranking_task(m->intervals->config)) ||
                     rank(m, job, value, basis + (uint64_t)m->start.edits, error)) &&
                    scores_write(&m->scores, m->run, error) &&
                    (!same(m->scores.best, job->id) || place_best(m, error));
    end_job(m, job, ok);
    m->score_unsaved |= !ok;
    return ok;
}

Tasks manager_outstanding(CheckpointManager *m, int64_t step) {
    Tasks tasks = 0;
    LOCK_UNTIL_RETURN(&m->mutex);
    for (size_t i = 0; i < entry_count(m); i++)
        if (entries(m)[i].id.step <= step) tasks |= entries(m)[i].awaiting;
    return tasks;
}

int64_t manager_waiting(CheckpointManager *m, Tasks tasks) {
    int64_t count = 0;
    LOCK_UNTIL_RETURN(&m->mutex);
    for (size_t i = 0; i < entry_count(m); i++) count += (entries(m)[i].awaiting & tasks) != 0;
    return count;
}

int64_t manager_since_best(CheckpointManager *m, int64_t step) {
    LOCK_UNTIL_RETURN(&m->mutex);
    return scores_since_best(&m->scores, m->intervals, step);
}

void manager_request_score(CheckpointManager *m, int64_t step) {
    Entry *first = NULL;
    LOCK_UNTIL_RETURN(&m->mutex);
    for (size_t i = entry_count(m); i-- > 0;)
        if (entries(m)[i].id.step == step && (!first || !first->awaiting)) first = &entries(m)[i];
    if (first) first->awaiting |= unscored(m, step);
    event_signal(m->event);
}
