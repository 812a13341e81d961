/* `millrace run` up to the point where processes start: it reads the pipeline, checks everything,
 * sets up the run folder, and then becomes the supervisor, which so inherits the run's lock. */
#include "common/base/options.h"
#include "common/config/keys.h"
#include "pipelines/control.h"
#include "pipelines/folder.h"
#include "pipelines/live.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

/* The supervisor closes this descriptor in its children. */
enum { LOCK_DESCRIPTOR = 9 };

static bool print_keys(Error *error) {
    Config defaults;
    Buffer table = {0};
    bool ok = config_load(&defaults, NULL, error);
    static const char *const changes[] = {"free", "warns", "refused"};
    buffer_printf(
        &table, "| Key | Default | Values | Change on resume | Meaning |\n|---|---|---|---|---|\n");
    for (const Key *key = config_keys; ok && key < config_keys + config_key_count; key++) {
        buffer_printf(&table, "| `%s` | ", key->name);
        key_write_value(key, &defaults, &table);
        buffer_printf(&table, " | ");
        key_write_range(key, &table);
        buffer_printf(&table, " | %s | %s |\n", changes[key->change], key->help);
    }
    fputs(buffer_text(&table), stdout);
    buffer_free(&table);
    config_free(&defaults);
    return ok && output_finish(error);
}

static bool read_pipeline(Config *config, const Command *command, Error *error) {
    const char *file = command->operands[0];
    if (!config_load(config, file, error) ||
        !config_override(config, command->operands + 1, command->operand_count - 1, error))
        return false;

    const char *name = path_name(file), *dot = strrchr(name, '.');
    Path dir = path_format("runs/%.*s",
                           (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
    return (*config->run.dir || config_set(config, "run.dir", dir.text, error)) &&
           (*config->log.name ||
            config_set_text(&config->log.name, path_name(config->run.dir), error));
}

static bool set_up(Checks *c, int *lock, Error *error) {
    const char *run = c->config.run.dir;
    if (!folder_lock(run, false, lock, error) || !check_history(c, error) ||
        !check_family(c, error) || !check_tokenizer(c, error) || !check_model(c, error) ||
        !check_data(c, error) || !check_schedule(c, error) || !check_evaluation(c, error) ||
        !check_resume(c, error) || !check_memory(c, error) ||
        !folder_lock(run, true, lock, error) || !folder_set_up(c, error))
        return false;
    for (char *rest = c->notes.data, *line; (line = strsep(&rest, "\n")) && *line;) say("%s", line);
    return true;
}

static bool become_supervisor(const char *script, const Checks *c, int lock, Error *error) {
    /* Bash cannot trap a signal that was ignored when it started, as SIGINT is under `&`. */
    signal(SIGINT, SIG_DFL);
    const Config *config = &c->config;
    unlink(path_join(config->run.dir, EXIT_STATUS_FILE).text);
    unlink(path_join(config->run.dir, LOADERS_FILE).text);
    if (dprintf(lock, "%-10d\n", getpid()) > 0 && dup2(lock, LOCK_DESCRIPTOR) >= 0 &&
        fcntl(LOCK_DESCRIPTOR, F_SETFD, 0) == 0)
        execl(script, script, config->run.dir, c->plan.sockets.text,
              label_real((double)config->run.loaders).text,
              label_real((double)config->run.evaluators).text,
              label_real((double)config->run.max_restarts).text,
              label_real((double)config->run.backoff).text,
              label_real((double)config->run.hang_timeout).text, (char *)NULL);
    return FAIL_ERRNO(error, FAILURE, "cannot run %s", script);
}

static bool run_command(const char *supervisor, int argc, char **argv, Error *error) {
    static Checks checks;
    bool list_keys = false;
    const Option options[] = {
        {"fresh", .help = "Set the run folder's earlier run aside, and start again",
         .flag = &checks.fresh},
        {"keys", .help = "List the keys of a pipeline file", .flag = &list_keys},
        {0},
    };
    Command command = {"run",
                       "FILE [section.key=value...] [--fresh]",
                       "Checks the pipeline in FILE, then trains, evaluates and logs it. Ctrl-C "
                       "stops with a\ncheckpoint, and running again resumes.",
                       options,
                       0,
                       INT_MAX};
    int lock = -1;
    bool ok = command_parse(&command, argc, argv, error);
    if (ok && list_keys)
        ok = print_keys(error);
    else if (ok && !command.helped)
        ok = (command.operand_count > 0 ||
              FAIL(error, BAD_INPUT, "usage: millrace run %s", command.usage)) &&
             read_pipeline(&checks.config, &command, error) && set_up(&checks, &lock, error) &&
             become_supervisor(supervisor, &checks, lock, error);

    for (int i = 0; i < SPLITS; i++) raw_close(&checks.splits[i].source);
    plan_free(&checks.plan);
    tokenizer_destroy(checks.own_tokenizer);
    model_close(&checks.base);
    config_free(&checks.earlier);
    config_free(&checks.config);
    buffer_free(&checks.notes);
    return ok;
}

/* millrace-plan SUPERVISOR COMMAND ARGUMENT... */
int main(int argc, char **argv) {
    static const struct {
        const char *name;
        bool (*run)(int argc, char **argv, Error *error);
    } commands[] = {{"status", status_command}, {"scale", scale_command}, {"stop", stop_command}};

    Error error;
    for (size_t i = 0; argc > 2 && i < LENGTH(commands); i++)
        if (strcmp(argv[2], commands[i].name) == 0)
            return commands[i].run(argc - 2, argv + 2, &error) ? 0 : error_report(&error);
    const bool ok = argc > 2 ? run_command(argv[1], argc - 2, argv + 2, &error)
                             : FAIL(&error, BAD_INPUT, "this program is started by 'millrace run'");
    return ok ? 0 : error_report(&error);
}
