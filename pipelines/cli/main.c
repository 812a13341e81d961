/* The commands that check, start and control pipelines. */
#include "common/base/subcommand.h"
#include "pipelines/control.h"
#include "pipelines/init.h"
#include "pipelines/keygen.h"
#include "pipelines/launch.h"
#include "pipelines/remote/mpi_launch.h"

int main(int argc, char **argv) {
    static const Verb verbs[] = {{"run", run_command},       {"start", start_command},
                                 {"status", status_command}, {"scale", scale_command},
                                 {"stop", stop_command},     {"keygen", keygen_command},
                                 {"init", init_command},     {0}};
    int status;
    if (verb_run(verbs, argc, argv, &status)) return status;
    if (argc == 3 && strcmp(argv[1], "ranks") == 0) return ranks_launch(argv[2]);
    say("millrace: this program is started by 'millrace'");
    return BAD_INPUT;
}
