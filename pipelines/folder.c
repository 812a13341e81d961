#include "pipelines/folder.h"

#include "common/base/hash.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/checkpoint/encoder_config.h"
#include "common/checkpoint/gpt_config.h"
#include "common/checkpoint/pooling.h"
#include "pipelines/live.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/* Seconds that processes of a killed supervisor may take to write their checkpoint and end. */
static const double orphan_patience = 60;

static bool await_role(const char *pid_file, double deadline, Error *error) {
    int lock;
    while ((lock = file_lock(pid_file)) < 0 && errno == EWOULDBLOCK) {
        if (clock_now() > deadline)
            return FAIL(error, BAD_INPUT,
                        "%s is held by a live process of an earlier run; end that first",
                        path_short(pid_file));
        clock_sleep(0.05);
    }
    if (lock >= 0) close(lock);
    return true;
}

bool folder_await_roles(const char *run, const char *prefix, bool others, Error *error) {
    Path pids = path_join(run, "pids");
    DIR *folder = opendir(pids.text);
    if (!folder) return true;
    bool ok = true;
    double deadline = clock_now() + orphan_patience;
    for (const struct dirent *entry; ok && (entry = readdir(folder));)
        if (path_ends_with(entry->d_name, ".pid") &&
            bytes_start_with(bytes_of(entry->d_name), prefix) != others)
            ok = await_role(path_join(pids.text, entry->d_name).text, deadline, error);
    closedir(folder);
    return ok;
}

bool folder_lock(const char *run, bool create, int *lock, Error *error) {
    Path path = path_join(run, LOCK_FILE);
    if (*lock >= 0 || (!create && !path_exists(path.text))) return true;
    if (!folder_create(run, error)) return false;
    *lock = file_lock(path.text);
    /* `millrace status` takes it for a moment. */
    for (int tries = 0; *lock < 0 && errno == EWOULDBLOCK && tries < 4; tries++) {
        clock_sleep(0.05);
        *lock = file_lock(path.text);
    }
    if (*lock < 0 && errno == EWOULDBLOCK)
        return FAIL(error, BAD_INPUT,
                    "%s holds a live run; stop that first, or choose another run.dir",
                    path_short(run));
    return *lock >= 0 || FAIL_ERRNO(error, BAD_INPUT, "cannot lock %s", path_short(path.text));
}

/* Beside the run folder, or inside it where that is a mount or its parent is closed to us. */
static bool make_aside(const char *run, Path *aside, Error *error) {
    struct stat own, parent;
    Path above = path_parent(run);
    bool beside = stat(run, &own) == 0 && stat(above.text, &parent) == 0 &&
                  own.st_dev == parent.st_dev && access(above.text, W_OK) == 0;
    for (int n = 1;; n++) {
        *aside = path_format("%s%cold-%d", run, beside ? '.' : '/', n);
        if (mkdir(aside->text, 0777) == 0) return true;
        if (errno != EEXIST)
            return FAIL_ERRNO(error, FAILURE, "cannot make %s", path_short(aside->text));
    }
}

/* Moves only what a run writes: the folder may hold the user's data too. */
bool folder_set_aside(const char *run, Error *error) {
    static const char *const names[] = {
        "checkpoints", "final",         "best",       "metrics.jsonl", "spool",
        "logs",        SNAPSHOT_FOLDER, SETUP_FOLDER, "report.html",   "loss.svg",
        "metrics.csv", "tensorboard",   "wandb",      PIPELINE_FILE,   PLAN_FILE};
    Path aside = {""};
    if (!path_exists(path_join(run, PLAN_FILE).text) &&
        !path_exists(path_join(run, "checkpoints").text))
        return true;
    for (size_t i = 0; i < LENGTH(names); i++) {
        struct stat status;
        Path from = path_join(run, names[i]);
        if (lstat(from.text, &status) != 0) continue;
        if ((!*aside.text && !make_aside(run, &aside, error)) ||
            !file_rename(from.text, path_join(aside.text, names[i]).text, error))
            return false;
    }
    if (*aside.text) say("Moved the earlier run to %s", path_short(aside.text));
    return true;
}

/* A socket's path holds about 107 bytes and cannot be on NFS, so it is not in the run folder. The
 * name is the same for each attempt, so that one that was killed leaves no litter for good. */
static bool make_sockets(Checks *c, Error *error) {
    struct stat run, status;
    if (stat(c->config.run.dir, &run) != 0)
        return FAIL_ERRNO(error, FAILURE, "%s", c->config.run.dir);
    const char *base =
        *path_temporary() == '/' && strlen(path_temporary()) < 64 ? path_temporary() : "/tmp";
    uint64_t name = hash_bytes(bytes_of(c->plan.id.text), random_at(run.st_dev, run.st_ino));
    c->plan.sockets = path_format("%s/millrace-%s", base, label_hash(name).text);
    const char *path = c->plan.sockets.text;
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) || lstat(path, &status) != 0)
        return FAIL_ERRNO(error, FAILURE, "cannot make %s", path);
    return (S_ISDIR(status.st_mode) && status.st_uid == geteuid() && (status.st_mode & 077) == 0) ||
           FAIL(error, FAILURE, "%s is not a private folder of this user; remove it, or set TMPDIR",
                path);
}

static json_t *model_config(const Checks *c) {
    if (c->shape.family == FAMILY_MEXMA)
        return encoder_config_create(&c->shape.mexma, c->base.config);
    return gpt_config_create(&c->shape.gpt, c->config.data.seq_len,
                             c->tokenizer ? c->tokenizer->specials.end : -1, c->base.config);
}

static bool write_setup(const Checks *c, Error *error) {
    const Path path = path_join(c->config.run.dir, SETUP_FOLDER);
    const char *folder = path.text;
    tree_remove(folder);
    return folder_create(folder, error) &&
           (c->tokenizer
                ? tokenizer_save(c->tokenizer, folder, error)
                : model_copy_files(&c->base, MODEL_TOKENIZER, MODEL_FILES, folder, error)) &&
           (c->shape.family == FAMILY_MEXMA
                ? pooling_write(&c->shape.mexma.encoder, folder, error)
                : model_copy_files(&c->base, MODEL_GENERATION, MODEL_GENERATION + 1, folder,
                                   error)) &&
           json_write_new(path_join(folder, model_file_names[MODEL_CONFIG]).text, model_config(c),
                          error);
}

/* The checkpoint may lie in the run that is set aside, so it is cloned first. */
static bool start_afresh(const Checks *c, Error *error) {
    const char *run = c->config.run.dir;
    if (!*c->imported.text) return folder_set_aside(run, error);
    const Path staged = path_join(run, ".resumed"),
               place = checkpoint_path(run, (CheckpointId){c->progress.step, true});
    /* Early stopping goes on with the scores so far. The trainer drops those that lie ahead. */
    const Path source = path_format("%s/../../" SCORES_FILE, c->imported.text);
    Mapping scores = {0};
    const bool ok =
        (c->config.eval.patience == 0 || !path_exists(source.text) ||
         mapping_open(&scores, source.text, error)) &&
        checkpoint_clone(c->imported.text, staged.text, true, error) &&
        folder_set_aside(run, error) && folder_create(path_parent(place.text).text, error) &&
        file_rename(staged.text, place.text, error) &&
        (!scores.address || file_replace(path_join(run, SCORES_FILE).text, scores.bytes, error));
    mapping_close(&scores);
    return ok;
}

bool folder_describe(const Config *config, const Plan *plan, Error *error) {
    static const char *const folders[] = {"logs", "pids", "spool"};
    const char *run = config->run.dir;
    /* The plan comes first, since it marks the rest as ours. */
    bool ok = plan_write(plan, run, error) &&
              config_save(config, path_join(run, PIPELINE_FILE).text, error);
    for (size_t i = 0; ok && i < LENGTH(folders); i++)
        ok = folder_create(path_join(run, folders[i]).text, error);
    return ok;
}

bool folder_set_up(Checks *c, Error *error) {
    return prepare_stores(c, error) && stamp_stores(c, error) &&
           (!c->fresh || start_afresh(c, error)) && make_sockets(c, error) &&
           folder_describe(&c->config, &c->plan, error) && write_setup(c, error);
}
