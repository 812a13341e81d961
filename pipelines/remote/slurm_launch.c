#include "pipelines/remote/slurm_launch.h"

#include "common/base/error.h"
#include "common/base/path.h"
#include "common/base/process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void slurm_wrap_srun(void) {
    const char *others = getenv("PATH");
    const Path programs = path_parent(path_beside_program("srun").text);
    /* A cluster's PATH may be longer than a Path holds. */
    char *all;
    if (!getenv("SLURM_JOB_ID") || !others || asprintf(&all, "%s:%s", programs.text, others) < 0)
        return;
    setenv("PATH", all, 1);
    free(all);
}

int slurm_block_term(char *const *command) {
    signal_hold(SIGTERM, true);
    execvp(command[0], command);
    Error error;
    error_set_errno(&error, FAILURE, "cannot run %s", command[0]);
    return error_report(&error);
}
