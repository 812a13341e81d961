#include "pipelines/remote/mpi_launch.h"

#include "common/base/process.h"
#include "common/run/rank_environment.h"
#include "common/run/role.h"
#include "pipelines/cli/live_processes.h"
#include "pipelines/plan/run_dir.h"
#include "pipelines/remote/child_process.h"

#include <signal.h>
#include <unistd.h>

enum { MAX_WORDS = 64, CRASHED = 128 + SIGKILL };

static bool is_on_path(const char *command) {
    if (strchr(command, '/')) return access(command, X_OK) == 0;
    Path all = path_format("%s", getenv("PATH") ? getenv("PATH") : "");
    for (char *rest = all.text, *folder; (folder = strsep(&rest, ":"));)
        if (access(path_join(folder, command).text, X_OK) == 0) return true;
    return false;
}

/* Into `words`, which then point into `line`. */
static int split(Path *line, char *words[MAX_WORDS]) {
    int count = 0;
    for (char *rest = line->text, *word; count < MAX_WORDS && (word = strsep(&rest, " "));)
        if (*word) words[count++] = word;
    return count;
}

bool mpi_check(const Config *config, Error *error) {
    if (config->run.ranks == 1) return true;
    if (!path_exists(path_beside_program(MPI_LIBRARY).text))
        return FAIL(
            error, BAD_INPUT,
            "run.ranks needs MPI, and this Millrace was built without; install it (on Debian, "
            "libopenmpi-dev) and run make again");
    Path line = path_format("%s", config->run.launcher);
    char *words[MAX_WORDS];
    const int count = split(&line, words);
    return (count > 0 && count < MAX_WORDS - 2 && is_on_path(words[0])) ||
           FAIL(error, BAD_INPUT,
                "run.launcher is '%s', which is no command here; name MPI's mpirun",
                config->run.launcher);
}

static pid_t start_launcher(const Config *config, const char *run, Error *error) {
    /* Open MPI would otherwise hold each rank's threads to one core, spin while it waits, and
     * refuse root, as which most containers run. */
    static const char *const defaults[][2] = {
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"PRTE_MCA_hwloc_default_binding_policy", "none"},
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
        {"OMPI_MCA_mpi_yield_when_idle", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"}};
    for (size_t i = 0; i < LENGTH(defaults); i++) setenv(defaults[i][0], defaults[i][1], 0);
    unsetenv("MILLRACE_SUPERVISOR");
    if (!environment_pack(error)) return -1;

    Path line = path_format("%s -n %d", config->run.launcher, (int)config->run.ranks);
    Path trainer = path_beside_program("millrace-trainer"), folder = path_format("%s", run);
    char *words[MAX_WORDS + 4] = {0}, mode[] = "rank";
    int count = split(&line, words);
    words[count++] = trainer.text;
    words[count++] = mode;
    words[count] = folder.text;
    return child_start(words, true, error);
}

static void signal_ranks(const char *run, int number, bool all) {
    json_auto_t *roles = live_roles(run);
    for (void *at = json_object_iter(roles); at; at = json_object_iter_next(roles, at)) {
        const char *name = json_object_iter_key(at);
        if (all ? bytes_start_with(bytes_of(name), "trainer-") : strcmp(name, "trainer-0") == 0)
            kill((pid_t)json_integer_value(json_object_iter_value(at)), number);
    }
}

int mpi_launch(const char *folder) {
    Path pinned;
    SCOPED(plan_free) Plan plan = {0};
    SCOPED(config_free) Config config = {0};
    Error error;
    if (!role_pin_folder(folder, &pinned, &error)) return error_report(&error);
    const char *run = pinned.text;
    const Path outcome = path_join(run, RANKS_STATUS_FILE);
    unlink(outcome.text);
    const pid_t launcher =
        stop_install(&error) && run_dir_await_roles(run, "trainer-", false, &error) &&
                plan_read(&plan, run, &error) && plan_settings(&plan, run, &config, &error) &&
                setenv("MILLRACE_RUN_ID", plan.id.text, 1) == 0
            ? start_launcher(&config, path_absolute(path_short(run)).text, &error)
            : -1;
    if (launcher < 0) return error_report(&error);
    int status;
    while (!child_wait(launcher, 0.2, &status)) {
        if (!stop_requested()) continue;
        signal_ranks(run, SIGCONT, true);
        signal_ranks(run, SIGTERM, false);
    }
    signal_ranks(run, SIGKILL, true);
    const int64_t told = status == 0 ? number_in(outcome.text) : -1;
    return told >= 0 ? (int)told : CRASHED;
}
