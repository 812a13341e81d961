/* The start-up check's parent, which starts children and judges how they end. */
#include "kernels/check/startup.h"

#include "kernels/plain.h"
#include "kernels/warning.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A case takes milliseconds, but the driver may first have to compile its kernels. */
enum { DEFAULT_SECONDS = 60, OPENING_SECONDS = 300 };
/* Children that something else killed, before the check gives up. */
enum { MAX_INTERRUPTIONS = 3 };

typedef struct {
    const CudaRequest *request;
    long seconds;            /* that a case may take */
    StartupVerdict *verdict; /* so far */
    int first;               /* the index of the next kernel to try */
} Job;

typedef struct {
    StartupReport last;
    bool hung;
    int signal; /* that ended it, or 0 */
} Ending;

static char message[512];

/* Returns 0 or an errno. */
static int spawn(const Job *job, int descriptor, pid_t *child) {
    char command[] = STARTUP_COMMAND, ordinal[16], precision[16], plain[16], first[16];
    FilePath program = beside_program(STARTUP_PROGRAM), library;
    const char *named = job->request->library;
    snprintf(ordinal, sizeof ordinal, "%d", job->request->ordinal);
    snprintf(precision, sizeof precision, "%s", precision_name(job->request->precision));
    snprintf(plain, sizeof plain, "%u", job->verdict->plain);
    snprintf(first, sizeof first, "%d", job->first);
    snprintf(library.text, sizeof library.text, "%s", named ? named : "");
    char *arguments[] = {
        program.text, command, ordinal, precision, plain, first, named ? library.text : NULL, NULL};

    posix_spawn_file_actions_t actions;
    int status = posix_spawn_file_actions_init(&actions);
    if (status != 0) return status;
    status = posix_spawn_file_actions_adddup2(&actions, descriptor, STARTUP_DESCRIPTOR);
    if (status == 0) status = posix_spawn(child, program.text, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

/* It counts its own waits of a second, so that a run that was paused does not look hung. Waking
 * that often also shows the supervisor that this process lives. */
static Ending watch(const Job *job, pid_t child, int descriptor) {
    Ending ending = {.last.state = STARTUP_OPENING};
    for (long idle = 0; !ending.hung;) {
        const int ready = poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 1000);
        StartupReport report;
        if (ready > 0 && read(descriptor, &report, sizeof report) != sizeof report) break;
        if (ready > 0) ending.last = report;
        idle = ready > 0 ? 0 : idle + 1;
        ending.hung =
            idle >= (ending.last.state == STARTUP_OPENING ? OPENING_SECONDS : job->seconds);
    }
    if (ending.hung) kill(child, SIGKILL);
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    ending.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    return ending;
}

static bool run_child(const Job *job, Ending *ending) {
    int ends[2];
    pid_t child = 0;
    int status = pipe2(ends, O_CLOEXEC) == 0 ? 0 : errno;
    if (status == 0) {
        status = spawn(job, ends[1], &child);
        close(ends[1]);
        if (status == 0) *ending = watch(job, child, ends[0]);
        close(ends[0]);
    }
    if (status != 0)
        snprintf(message, sizeof message,
                 "the start-up check cannot run " STARTUP_PROGRAM
                 ", which must lie beside this program: %s",
                 strerror(status));
    return status == 0;
}

/* Such as by a user, or for lack of memory. That says nothing of the kernel. */
static bool interrupted(const Ending *e) {
    return !e->hung && (e->signal == SIGKILL || e->signal == SIGTERM || e->signal == SIGINT ||
                        e->signal == SIGHUP);
}

static void blame(const Job *job, const Ending *e) {
    const FastKernel *kernel = &fast_kernels[e->last.kernel];
    char how[48];
    if (e->last.state == STARTUP_TRYING && e->hung)
        snprintf(how, sizeof how, "hung for %ld s", job->seconds);
    else
        snprintf(how, sizeof how, "%s",
                 e->last.state == STARTUP_WRONG     ? "gave wrong results"
                 : e->last.state == STARTUP_FAULTED ? "failed"
                                                    : "crashed");
    warning_add(job->verdict->warning, "%s %s (%.140s), so %s", kernel->title, how, e->last.text,
                kernel->instead);
    job->verdict->plain |= kernel->bit;
}

static bool read_seconds(long *seconds) {
    const char *text = getenv("MILLRACE_CUDA_CHECK_SECONDS");
    char *end = NULL;
    *seconds = text ? strtol(text, &end, 10) : DEFAULT_SECONDS;
    snprintf(message, sizeof message, "MILLRACE_CUDA_CHECK_SECONDS must be a whole number above 0");
    return *seconds > 0 && (!end || !*end);
}

bool startup_check(const CudaRequest *request, StartupVerdict *verdict, const char **why) {
    Job job = {.request = request, .verdict = verdict};
    *why = message;
    if (!read_seconds(&job.seconds)) return false;

    int interruptions = 0;
    for (Ending ending; run_child(&job, &ending);) {
        const StartupReport *last = &ending.last;
        if (last->state == STARTUP_PASSED) return true;
        if (interrupted(&ending) && ++interruptions < MAX_INTERRUPTIONS) continue;
        if (last->state == STARTUP_UNUSABLE) {
            snprintf(message, sizeof message, "%s", last->text);
            break;
        }
        if (interrupted(&ending) || last->state == STARTUP_OPENING) {
            snprintf(message, sizeof message, "the start-up check %s",
                     interrupted(&ending) ? "was killed again and again"
                     : ending.hung        ? "hung while it opened the GPU"
                                          : "ended while it opened the GPU");
            break;
        }
        blame(&job, &ending);
        job.first = last->kernel + 1;
    }
    return false;
}
