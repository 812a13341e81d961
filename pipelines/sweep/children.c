#include "pipelines/sweep/children.h"

#include "common/base/process.h"
#include "pipelines/remote/child_process.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t received;

static void note_signal(int number) {
    if (!received) received = number;
}

/* Under nohup, a hang-up stays ignored. */
static void handle_stops(void (*handler)(int)) {
    for (size_t i = 0; i < LENGTH(stop_signals); i++)
        if (signal(stop_signals[i], handler) == SIG_IGN && stop_signals[i] == SIGHUP)
            signal(SIGHUP, SIG_IGN);
}

static void hold_stops(bool held) {
    for (size_t i = 0; i < LENGTH(stop_signals); i++) signal_hold(stop_signals[i], held);
}

void sweep_catch_signals(void) {
    handle_stops(note_signal);
    /* A closed terminal or a file size limit is a failed write, not the end of the sweep. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
}

int sweep_signal(void) {
    return received;
}

static pid_t start(bool deaf, Error *error) {
    const pid_t parent = getpid();
    /* Otherwise the child might only note a signal that is meant to end it. */
    hold_stops(true);
    const pid_t child = fork();
    if (child < 0) error_set_errno(error, FAILURE, "cannot start a process");
    if (child == 0) {
        handle_stops(deaf ? SIG_IGN : SIG_DFL);
        prctl(PR_SET_PDEATHSIG, deaf ? SIGKILL : SIGTERM);
        if (getppid() != parent) _exit(STOPPED);
    }
    hold_stops(false);
    return child;
}

pid_t sweep_fork(Error *error) {
    return start(false, error);
}

static _Noreturn void become(char *const *command, Error *error) {
    execv(command[0], command);
    error_set_errno(error, FAILURE, "cannot run %s", command[0]);
    _exit(error_report(error));
}

pid_t sweep_spawn(char *const *command, int output, Error *error) {
    const pid_t child = start(false, error);
    if (child != 0) return child;
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    become(command, error);
}

pid_t sweep_spawn_deaf(char *const *command, Error *error) {
    const pid_t child = start(true, error);
    if (child != 0) return child;
    become(command, error);
}

int sweep_await(pid_t child, void (*tick)(void *), void *context) {
    int status;
    for (bool told = false; !child_wait(child, 0.1, &status);) {
        if (received && !told) {
            siginfo_t paused = {0};
            told = kill(child, SIGTERM) == 0;
            waitid(P_PID, (id_t)child, &paused, WSTOPPED | WNOHANG);
            if (paused.si_pid != 0) kill(child, SIGCONT);
        }
        if (tick) tick(context);
    }
    return status;
}
