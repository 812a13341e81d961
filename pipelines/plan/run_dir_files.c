#include "pipelines/plan/run_dir_files.h"

#include "common/base/files.h"
#include "common/base/list.h"
#include "common/checkpoint/manifest.h"
#include "common/checkpoint/model_files.h"
#include "common/run/data_hashes.h"
#include "common/run/plan.h"
#include "common/run/sweep_record.h"
#include "pipelines/cli/live_processes.h"

#include <dirent.h>

/* run.json is last, since it marks the rest as ours. */
#define RUN_FILES                                                                                  \
    "checkpoints\nfinal\nbest\n" SNAPSHOT_FOLDER                                                   \
    "\nmetrics.jsonl\nspool\nlogs\nprepared\n" SETUP_FOLDER                                        \
    "\nreport.html\nloss.svg\nmetrics.csv\ntensorboard\nwandb\n" DIGESTS_FILE "\n" PIPELINE_FILE   \
    "\n" PLAN_FILE
const char run_file_names[] = RUN_FILES;

static bool is_vacant(const char *path) {
    DIR *folder = opendir(path);
    int entries = 0;
    while (folder && entries <= 2 && readdir(folder)) entries++;
    if (folder) closedir(folder);
    return folder ? entries <= 2 : !path_is_taken(path);
}

static bool starts_with(const char *path, const char *text) {
    SCOPED(mapping_close) Mapping file = {0};
    Error ignored;
    return mapping_open(&file, path, &ignored) && bytes_start_with(file.bytes, text);
}

/* Ours is empty, or holds a pid in ten columns. */
static bool is_our_lock(const char *path) {
    SCOPED(mapping_close) Mapping file = {0};
    Error ignored;
    return mapping_open(&file, path, &ignored) &&
           (file.bytes.size == 0 || (file.bytes.size == 11 && number_in(path) > 0));
}

static bool has_our_checkpoints(const char *run) {
    SCOPED(buffer_free) Buffer list = {0};
    Error ignored;
    checkpoint_list(run, &list, &ignored);
    const CheckpointId *ids = (const void *)list.data;
    return ids && path_exists(path_join(checkpoint_path(run, ids[0]).text, MANIFEST_FILE).text);
}

/* Parts of a run may have been copied here, or its start cut short, without run.json. */
static bool is_part_of_a_run(const char *run, const char *name) {
    const Path path = path_join(run, name);
    if (list_has(LOCK_FILE "\npids\nprepared", name))
        return is_our_lock(path_join(run, LOCK_FILE).text);
    if (!has_our_checkpoints(run)) return false;
    if (strcmp(name, PIPELINE_FILE) == 0) return starts_with(path.text, "run:\n  dir: \"");
    return list_has("checkpoints\nfinal\nbest\nmetrics.jsonl\n" SNAPSHOT_FOLDER, name) ||
           folder_is_model(path_join(run, SETUP_FOLDER).text);
}

bool check_run_dir_files(const char *run, Error *error) {
    if (is_run_folder(run)) return true;
    if (is_sweep_folder(run))
        return FAIL(error, BAD_INPUT, "%s holds a sweep; choose another run.dir", path_short(run));
    Path name;
    for (const char *rest = RUN_FILES
         "\n" LOCK_FILE "\npids\nmodel.safetensors\nadapter_model.safetensors\n" SHARD_INDEX_FILE;
         list_next(&rest, &name);)
        if (!is_vacant(path_join(run, name.text).text) && !is_part_of_a_run(run, name.text))
            return FAIL(error, BAD_INPUT,
                        "%s holds a '%s' that is not from a Millrace run; choose another run.dir",
                        path_short(run), name.text);
    return true;
}
