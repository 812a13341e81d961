#include "pipelines/remote/child_process.h"

#include "common/base/process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t start(char *const *command, int output, Error *error) {
    const bool new_session = output >= 0;
    const pid_t child = fork();
    if (child < 0) error_set_errno(error, FAILURE, "cannot start %s", command[0]);
    if (child != 0) return child;
    signal(SIGTERM, SIG_DFL);
    signal(SIGINT, SIG_IGN);
    prctl(PR_SET_PDEATHSIG, new_session ? SIGHUP : SIGTERM);
    if (new_session) {
        signal(SIGHUP, SIG_DFL);
        setsid();
        signal_hold(SIGTERM, true);
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
    }
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    execvp(command[0], command);
    error_set_errno(error, FAILURE, "cannot run %s", command[0]);
    _exit(error_report(error));
}

pid_t child_start(char *const *command, Error *error) {
    return start(command, -1, error);
}

pid_t child_start_apart(char *const *command, int output, Error *error) {
    return start(command, output, error);
}

bool child_wait(pid_t child, double seconds, int *status) {
    int raw = 0;
    for (const double deadline = clock_now() + seconds; waitpid(child, &raw, WNOHANG) == 0;) {
        if (clock_now() >= deadline) return false;
        clock_sleep(0.02);
    }
    *status = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
    return true;
}
