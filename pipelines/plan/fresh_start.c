#include "pipelines/plan/fresh_start.h"

#include "common/base/files.h"
#include "common/base/list.h"
#include "common/data/formats/data_format.h"
#include "common/run/plan.h"
#include "pipelines/plan/run_dir_files.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The staging folder's names while the old run leaves, and while the new one comes in. */
#define STAGED ".millrace-next"
#define ENTERING ".millrace-entering"
#define TARGET ".aside"

static bool move_run(const char *from, const char *to, Error *error) {
    Path name;
    for (const char *rest = run_file_names; list_next(&rest, &name);) {
        const Path source = path_join(from, name.text);
        if (path_is_taken(source.text) &&
            !file_rename(source.text, path_join(to, name.text).text, error))
            return false;
    }
    return true;
}

Path fresh_start_target(const char *run) {
    struct stat own, parent;
    Path real = {.text = ""};
    const Path above = path_join(run, "..");
    const bool beside = realpath(run, real.text) && stat(run, &own) == 0 &&
                        stat(above.text, &parent) == 0 && own.st_dev == parent.st_dev &&
                        access(above.text, W_OK) == 0;
    for (int n = 1;; n++) {
        const Path target = beside ? path_format("../%s.old-%d", path_name(real.text), n)
                                   : path_format("old-%d", n);
        if (!path_is_taken(path_join(run, target.text).text)) return target;
    }
}

static bool move_out(const char *run, const char *target, Error *error) {
    const Path aside = path_join(run, target);
    Path shown;
    if (!folder_create(aside.text, error) || !move_run(run, aside.text, error)) return false;
    if (realpath(aside.text, shown.text))
        say("Moved the earlier run to %s", path_short(shown.text));
    return true;
}

bool fresh_start_stage(const char *run, Path *staging, Error *error) {
    *staging = path_join(run, STAGED);
    return folder_create(staging->text, error);
}

bool fresh_start_commit(const char *run, Error *error) {
    const Path staged = path_join(run, STAGED);
    const bool earlier = is_run_folder(run) || path_exists(path_join(run, "checkpoints").text);
    /* Stores from a start that was cut short are staged again, if they are still needed. */
    return (earlier ? link_replace(path_join(staged.text, TARGET).text,
                                   fresh_start_target(run).text, error)
                    : tree_clear(path_join(run, PREPARED_FOLDER).text, error) &&
                          file_rename(staged.text, path_join(run, ENTERING).text, error)) &&
           fresh_start_recover(run, error);
}

bool fresh_start_recover(const char *run, Error *error) {
    const Path staged = path_join(run, STAGED), entering = path_join(run, ENTERING);
    Path target = {.text = ""};
    if (readlink(path_join(staged.text, TARGET).text, target.text, PATH_MAX) > 0 &&
        !(move_out(run, target.text, error) && file_rename(staged.text, entering.text, error)))
        return false;
    return move_run(entering.text, run, error) && tree_clear(entering.text, error) &&
           tree_clear(staged.text, error);
}
