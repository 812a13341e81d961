/* The commands that check, start and control pipelines. */
#include "pipelines/control.h"
#include "pipelines/init.h"
#include "pipelines/keygen.h"
#include "pipelines/launch.h"
#include "pipelines/ranks.h"

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        bool (*run)(int argc, char **argv, Error *error);
    } commands[] = {{"run", run_command},     {"start", start_command}, {"status", status_command},
                    {"scale", scale_command}, {"stop", stop_command},   {"keygen", keygen_command},
                    {"init", init_command}};

    Error error;
    for (size_t i = 0; argc > 1 && i < LENGTH(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1, &error) ? 0 : error_report(&error);
    if (argc == 3 && strcmp(argv[1], "ranks") == 0) return ranks_launch(argv[2]);
    say("millrace: this program is started by 'millrace'");
    return BAD_INPUT;
}
