#include "logger/commands.h"

#include "common/base/options.h"
#include "common/base/process.h"
#include "common/metrics/dedup_index.h"
#include "common/run/plan.h"
#include "logger/report/report.h"
#include "logger/sink_runner.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

enum { MAX_RUNS = 12 };

/* Seconds for which `report` waits for another that writes the same files. */
static const double lock_timeout = 120;

/* `run` points into the rest, so this must not move. */
typedef struct {
    Path folder;
    Config config;
    Plan plan;
    Run run;
} RunFolder;

/* Free `f->config` even after a failure. */
static bool run_folder_open(RunFolder *f, const char *folder, Error *error) {
    f->folder = path_absolute(folder);
    f->run = (Run){.folder = f->folder.text,
                   .id = f->plan.id.text,
                   .config = &f->config,
                   .timeout = lock_timeout,
                   .deadline = INFINITY,
                   .event = -1};
    if (!path_exists(path_join(f->folder.text, METRICS_FILE).text))
        return FAIL(error, BAD_INPUT, "%s is not a run folder: it has no " METRICS_FILE, folder);
    return config_load(&f->config, path_join(f->folder.text, PIPELINE_FILE).text, error);
}

static bool rebuild(RunFolder *f, Error *error) {
    if (run_is_live(&f->run)) {
        say("The run is live, and its logger keeps the report up to date");
        return true;
    }
    SinkRunner runner = {0};
    sink_runner_add(&runner, &report_sink);
    sink_runner_add(&runner, &csv_sink);
    if (tensorboard_sink.wanted(&f->config)) sink_runner_add(&runner, &tensorboard_sink);
    return sink_runner_once(&runner, &f->run, error);
}

/* So that the page and the plot are from one command. It is the folder that is locked, since a lock
 * file would stay among the user's. */
static bool lock_folder_of(const char *page, int *lock, Error *error) {
    const double deadline = clock_now() + lock_timeout;
    *lock = open(path_parent(page).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*lock < 0) return FAIL_ERRNO(error, BAD_INPUT, "cannot write %s", path_short(page));
    for (bool told = false; flock(*lock, LOCK_EX | LOCK_NB) != 0; told = true) {
        if (errno != EWOULDBLOCK || clock_now() >= deadline)
            return FAIL_ERRNO(error, FAILURE, "cannot lock the folder of %s", path_short(page));
        if (!told) say("Waiting for the process that has locked the folder of %s", page);
        clock_sleep(0.1);
    }
    return true;
}

static bool overlay(RunFolder *runs, size_t count, const char *page, Error *error) {
    const Path plot = path_format("%.*s.svg", (int)(strlen(page) - strlen(".html")), page);
    RunSummary summaries[MAX_RUNS] = {0};
    int lock = -1;
    bool ok = report_check_paths(page, plot.text, error);
    for (size_t i = 0; ok && i < count; i++) ok = summary_read(&summaries[i], &runs[i].run, error);
    ok = ok && lock_folder_of(page, &lock, error) &&
         report_write(summaries, count, page, plot.text, error);
    if (lock >= 0) close(lock);
    for (size_t i = 0; i < count; i++) summary_close(&summaries[i]);
    return ok;
}

bool report_command(int argc, char **argv, Error *error) {
    const char *out = NULL;
    const Option options[] = {
        {"out", "FILE.html", "Write only this page, and its loss plot as FILE.svg", .text = &out},
        {0}};
    Command command = {
        .name = "report",
        .usage = "DIR... [--out FILE.html]",
        .description = "Rebuilds a run's report.html, loss.svg, metrics.csv and TensorBoard file "
                       "from its metrics.jsonl.\nSeveral runs are overlaid, in comparison.html "
                       "unless --out is given. Prints the page's path.",
        .options = options,
        .operand_range = {1, INT_MAX}};
    if (!command_parse(&command, argc, argv, error)) return false;
    if (command.helped) return output_finish(error);
    const size_t count = (size_t)command.operand_count;
    if (count > MAX_RUNS)
        return FAIL(error, BAD_INPUT, "%zu runs are too many to tell apart; give at most %d", count,
                    MAX_RUNS);
    if (!out && count > 1) out = "comparison.html";
    if (out && !path_ends_with(out, ".html"))
        return FAIL(error, BAD_INPUT, "--out is '%s', but must end in .html", out);

    RunFolder *runs = calloc(count, sizeof *runs);
    if (!runs) return FAIL_MEMORY(error);
    signal(SIGXFSZ, SIG_IGN);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = run_folder_open(&runs[i], command.operands[i], error);
    ok = ok && (out ? overlay(runs, count, out, error) : rebuild(runs, error));
    if (ok) puts(out ? out : path_short(path_join(runs->folder.text, REPORT_FILE).text));
    for (size_t i = 0; i < count; i++) config_free(&runs[i].config);
    free(runs);
    return ok && output_finish(error);
}

bool sync_command(int argc, char **argv, Error *error) {
    bool offline = false;
    double timeout = 120;
    const Option options[] = {
        {"offline", "", "Write the file for 'wandb sync' instead", .flag = &offline},
        {"timeout", "SECONDS", "Give up on a request that fails for this long (120)",
         .real = &timeout, .min = 0.1, .max = 1e9},
        {0}};
    Command command = {.name = "sync",
                       .usage = "DIR [--offline] [--timeout SECONDS]",
                       .description =
                           "Sends Weights & Biases whatever it lacks of a run, even one that had "
                           "log.wandb off.\nThe server and the key are those of the wandb command.",
                       .options = options,
                       .operand_range = {1, 1}};
    if (!command_parse(&command, argc, argv, error)) return false;
    if (command.helped) return output_finish(error);

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    RunFolder f = {0};
    SinkRunner runner = {0};
    sink_runner_add(&runner, offline ? &wandb_offline_sink : &wandb_online_sink);
    bool ok =
        run_folder_open(&f, command.operands[0], error) && plan_read(&f.plan, f.folder.text, error);
    f.run.timeout = timeout;
    ok = ok && sink_runner_once(&runner, &f.run, error);
    plan_free(&f.plan);
    config_free(&f.config);
    return ok;
}
