#include "trainer/archive.h"

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/number.h"
#include "common/base/process.h"
#include "common/checkpoint/manifest.h"

#include <math.h>
#include <pthread.h>
#include <unistd.h>

/* An evaluator within this many seconds of the trainer is not slow, and misses nothing. */
static const double grace = 3;

enum { SCORES_VERSION = 1 };

typedef struct {
    CheckpointId id;
    bool awaiting;
    double added;
} Entry;

struct Archive {
    const char *run;
    int64_t keep;
    int bell;
    pthread_mutex_t mutex;
    Buffer entries; /* oldest first */
    CheckpointId claimed;
    int64_t skipped;

    /* checkpoints/scores.json */
    int64_t scored; /* the last step */
    CheckpointId best;
    double best_value;
    uint64_t basis;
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

bool step_is_evaluated(const Config *config, int64_t step) {
    return config->run.evaluators > 0 &&
           (step == 0 || step == config->train.steps ||
            (config->eval.every > 0 && step % config->eval.every == 0));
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
    Entry *all = entries(a);
    int64_t newer = 0;
    double superseded = INFINITY, now = clock_now();
    for (size_t i = entry_count(a); i-- > 0;) {
        Entry *entry = &all[i];
        if (entry->awaiting) {
            entry->awaiting = now < superseded + grace || same(entry->id, a->claimed);
            a->skipped += !entry->awaiting;
            superseded = entry->added;
        }
        newer += entry->id.resumable;
        if (entry->awaiting || same(entry->id, a->best) ||
            (entry->id.resumable && newer <= a->keep) || path_exists(keep_mark(a, entry->id).text))
            continue;
        discard(a, i);
    }
}

static bool link_best(const Archive *a, Error *error) {
    Path link = path_join(a->run, "best");
    if (a->best.step >= 0) return link_replace(link.text, checkpoint_name(a->best).text, error);
    link_remove(link.text);
    return true;
}

static bool write_scores(const Archive *a, Error *error) {
    json_t *scores =
        json_pack("{si sI sI sb sf ss}", "version", SCORES_VERSION, "scored", (json_int_t)a->scored,
                  "best_step", (json_int_t)a->best.step, "best_resumable", a->best.resumable,
                  "best_value", a->best_value, "basis", label_hash(a->basis).text);
    return json_write_new(path_join(a->run, "checkpoints/scores.json").text, scores, error);
}

static bool read_scores(Archive *a, Error *error) {
    Path path = path_join(a->run, "checkpoints/scores.json");
    if (!path_exists(path.text)) return true;
    json_t *scores = json_read_versioned(path.text, SCORES_VERSION, error);
    if (!scores) return false;
    a->scored = json_get_integer(scores, "scored");
    a->best = (CheckpointId){json_get_integer(scores, "best_step"),
                             json_is_true(json_object_get(scores, "best_resumable"))};
    a->best_value = json_get_real(scores, "best_value");
    a->basis = json_get_hash(scores, "basis");
    json_decref(scores);
    return true;
}

static bool is_whole(const Archive *a, CheckpointId id) {
    Error cause;
    bool whole = manifest_verify(checkpoint_path(a->run, id).text, NULL, &cause);
    if (!whole) say("warning: %s; it will not be scored", cause.message);
    return whole;
}

static bool take_stock(Archive *a, const Config *config, int64_t resumed, Error *error) {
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
                       id.step > a->scored && id.step <= resumed && !twin &&
                           step_is_evaluated(config, id.step) && is_whole(a, id),
                       clock_now()};
        buffer_append(&a->entries, &entry, sizeof entry);
    }
    buffer_free(&list);
    /* With nothing to resume, the earlier attempt may have been another run altogether. */
    if (resumed < 0 || !path_exists(checkpoint_path(a->run, a->best).text)) a->best = none;
    return ok && (!a->entries.failed || FAIL_MEMORY(error));
}

Archive *archive_open(const char *run_folder, const Config *config, int64_t resumed, Error *error) {
    Archive *a = malloc(sizeof *a);
    if (!a) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *a = (Archive){run_folder,    config->checkpoint.keep,
                   bell_create(), .claimed = none,
                   .scored = -1,  .best = none};
    pthread_mutex_init(&a->mutex, NULL);
    bool ok = (a->bell >= 0 || FAIL_ERRNO(error, FAILURE, "eventfd")) &&
              folder_create(path_join(run_folder, "checkpoints").text, error) &&
              read_scores(a, error) && take_stock(a, config, resumed, error) && link_best(a, error);
    if (ok && a->scored > resumed) {
        a->scored = resumed;
        ok = write_scores(a, error);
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

bool archive_claim(Archive *a, CheckpointId *id, int64_t *skipped) {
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
    *id = a->claimed;
    *skipped = a->skipped;
    a->skipped = 0;
    pthread_mutex_unlock(&a->mutex);
    return chosen != NULL;
}

bool archive_score(Archive *a, double value, uint64_t basis, Error *error) {
    pthread_mutex_lock(&a->mutex);
    a->scored = a->claimed.step;
    bool better = isfinite(value) && (a->best.step < 0 || basis != a->basis ||
                                      value < a->best_value || same(a->best, a->claimed));
    /* A best under other settings cannot be compared, so it is not ours to delete. */
    if (better && a->best.step >= 0 && basis != a->basis &&
        !file_replace(keep_mark(a, a->best).text,
                      bytes_of("The best before the evaluation changed.\n"), error)) {
        pthread_mutex_unlock(&a->mutex);
        return false;
    }
    if (better) {
        a->best = a->claimed;
        a->best_value = value;
        a->basis = basis;
    }
    bool ok = write_scores(a, error) && (!better || link_best(a, error));
    for (size_t i = 0; ok && i < entry_count(a); i++)
        if (same(entries(a)[i].id, a->claimed)) entries(a)[i].awaiting = false;
    if (ok) prune(a);
    pthread_mutex_unlock(&a->mutex);
    return ok;
}

bool archive_settled(Archive *a) {
    bool settled = true;
    pthread_mutex_lock(&a->mutex);
    for (size_t i = 0; i < entry_count(a); i++) settled &= !entries(a)[i].awaiting;
    pthread_mutex_unlock(&a->mutex);
    return settled;
}
