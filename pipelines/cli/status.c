/* `millrace status`, from the run's files alone, so it works on one that is busy or over. */
#include "common/base/files.h"
#include "common/base/options.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/run/plan.h"
#include "pipelines/cli/commands.h"
#include "pipelines/cli/live_processes.h"
#include "pipelines/sweep/table.h"

#include <math.h>

static const char *state_of(const char *run) {
    if (live_supervisor(run) > 0 || run_is_locked(run)) return "running";
    const int64_t status = last_exit_status(run);
    return status == 0 ? "finished" : status < 0 ? "killed" : status > 128 ? "stopped" : "failed";
}

static json_t *newest_checkpoint(const char *run) {
    const int64_t step = newest_checkpoint_step(run);
    return step >= 0 ? json_integer(step) : json_null();
}

/* From a file that gives a live run's processes their hosts, by name. */
static json_t *hosts_in(const char *run, const char *file) {
    Error absent;
    json_t *hosts = strcmp(state_of(run), "running") == 0
                        ? json_read_object(path_join(run, file).text, &absent)
                        : NULL;
    return hosts ? hosts : json_object();
}

static json_t *best_step(const char *run) {
    Error absent;
    json_auto_t *scores = json_read_object(path_join(run, SCORES_FILE).text, &absent);
    const int64_t step = scores ? json_get_integer(scores, "best_step") : -1;
    return step >= 0 ? json_integer(step) : json_null();
}

static json_t *gather(const char *run, const Config *config) {
    json_t *training = latest_record(run, "train/loss"), *roles = live_roles(run),
           *joined = hosts_in(run, JOINED_FILE), *ranks = hosts_in(run, RANKS_FILE);
    /* Hosts that are containers may see each other's processes. */
    for (void *at = json_object_iter(ranks); at; at = json_object_iter_next(ranks, at))
        if (strcmp(json_get_text(ranks, json_object_iter_key(at)), host_name().text) != 0)
            json_object_del(roles, json_object_iter_key(at));
    return json_pack(
        "{ss sI sI so so sI so so so so so}", "state", state_of(run), "step",
        (json_int_t)json_get_integer(training, "step"), "steps", (json_int_t)config->train.steps,
        "checkpoint", newest_checkpoint(run), "best", best_step(run), "loaders",
        (json_int_t)count_loaders(roles) + count_loaders(joined), "pids", roles, "joined", joined,
        "ranks", ranks, "training", training, "evaluation", latest_record(run, "eval/seconds"));
}

static void describe_row(const json_t *row, const char *title, Buffer *out) {
    static const char *const keys[] = {"train/loss", "train/tokens_per_s", "val/loss", "val/xsim",
                                       "xsim/average"};
    if (!json_is_object(row)) return;
    buffer_printf(out, "%-12sstep %s", title, label_count(json_get_integer(row, "step")).text);
    for (size_t i = 0; i < LENGTH(keys); i++) {
        const double value = json_get_real(row, keys[i]);
        if (json_object_get(row, keys[i]))
            buffer_printf(out, "  %s %.*f", keys[i], fabs(value) < 100 ? 4 : 0, value);
    }
    buffer_printf(out, "\n");
}

static void describe_hosts(json_t *hosts, const json_t *shown, Buffer *out) {
    for (void *at = json_object_iter(hosts); at; at = json_object_iter_next(hosts, at)) {
        const char *name = json_object_iter_key(at);
        if (!json_object_get(shown, name))
            buffer_printf(out, "%-11s on %s\n", name, json_get_text(hosts, name));
    }
}

static void describe(const char *run, const json_t *status, Buffer *out) {
    text_append_visible(out, bytes_of(run), false);
    buffer_printf(out, ": %s, at step %s of %s\n", json_get_text(status, "state"),
                  label_count(json_get_integer(status, "step")).text,
                  label_count(json_get_integer(status, "steps")).text);
    describe_row(json_object_get(status, "training"), "training", out);
    describe_row(json_object_get(status, "evaluation"), "evaluation", out);
    static const char *const models[] = {"checkpoint", "best"};
    for (size_t i = 0; i < LENGTH(models); i++)
        if (json_is_integer(json_object_get(status, models[i])))
            buffer_printf(out, "%-12sstep %s\n", models[i],
                          label_count(json_get_integer(status, models[i])).text);
    json_t *roles = json_object_get(status, "pids");
    for (void *at = json_object_iter(roles); at; at = json_object_iter_next(roles, at))
        buffer_printf(out, "%-11s pid %lld\n", json_object_iter_key(at),
                      json_integer_value(json_object_iter_value(at)));
    describe_hosts(json_object_get(status, "ranks"), roles, out);
    describe_hosts(json_object_get(status, "joined"), NULL, out);
}

/* The ranking is from the end of the last run, so the one that has begun since is brought up to
 * date. */
static void update_current(const char *folder, const json_t *record, const json_t *ranking) {
    const json_t *begun = json_object_get(record, "runs"), *rows = json_object_get(ranking, "runs");
    const char *name = "";
    for (size_t i = 0; i < json_array_size(begun); i++)
        if (strcmp(json_get_text(json_array_get(begun, i), "state"), "running") == 0)
            name = json_get_text(json_array_get(begun, i), "folder");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (strcmp(json_get_text(row, "folder"), name) != 0) continue;
        const Path run = path_join(folder, name);
        json_auto_t *training = latest_record(run.text, "train/loss");
        const bool live = run_is_locked(folder) || run_is_locked(run.text);
        json_object_set_new(row, "state", json_string(live ? "running" : "stopped"));
        json_object_set_new(row, "steps", json_integer(json_get_integer(training, "step")));
    }
}

static bool show_sweep(const char *folder, bool as_json, Error *error) {
    SCOPED(buffer_free) Buffer text = {0};
    json_auto_t *record = sweep_record_read(folder, error);
    if (!record) return false;
    json_auto_t *ranking = path_exists(path_join(folder, RANKING_FILE).text)
                               ? table_read(folder, error)
                               : json_incref(record);
    if (!ranking) return false;
    update_current(folder, record, ranking);
    json_object_set_new(ranking, "state", json_string(state_of(folder)));
    if (as_json) {
        json_append(&text, ranking, 0);
    } else {
        text_append_visible(&text, bytes_of(folder), false);
        buffer_printf(&text, ": a sweep, %s; its runs: ", json_get_text(ranking, "state"));
        table_append_counts(json_object_get(ranking, "runs"), &text);
        buffer_printf(&text, "\n");
        table_append(ranking, &text);
    }
    fputs(buffer_text(&text), stdout);
    return buffer_check(&text, error) && output_finish(error);
}

static bool show(const char *run, bool as_json, Error *error) {
    if (is_sweep_folder(run)) return show_sweep(run, as_json, error);
    SCOPED(plan_free) Plan plan = {0};
    SCOPED(config_free) Config config = {0};
    SCOPED(buffer_free) Buffer text = {0};
    bool ok = require_run(run, error) && plan_read(&plan, run, error) &&
              plan_settings(&plan, run, &config, error);
    json_auto_t *status = ok ? gather(run, &config) : NULL;
    if (ok && as_json) json_append(&text, status, 0);
    if (ok && !as_json) describe(run, status, &text);
    fputs(buffer_text(&text), stdout);
    return ok && (status && !text.failed ? output_finish(error) : FAIL_MEMORY(error));
}

bool status_command(int argc, char **argv, Error *error) {
    bool as_json = false;
    const Option options[] = {{"json", .help = "Print one JSON object", .flag = &as_json}, {0}};
    Command command = {.name = "status",
                       .usage = "DIR [--json]",
                       .description = "Shows how far the run in DIR has come, and its live "
                                      "processes; or for a sweep, its runs.",
                       .options = options,
                       .operand_range = {1, 1}};
    return command_parse(&command, argc, argv, error) &&
           (command.helped || show(command.operands[0], as_json, error));
}
