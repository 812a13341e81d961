#include "common/base/process.h"

#include "common/base/random.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double clock_wall(void) {
    return seconds(CLOCK_REALTIME);
}

double clock_now(void) {
    return seconds(CLOCK_MONOTONIC);
}

double awake_clock_read(AwakeClock *clock) {
    const double now = clock_now(), passed = now - clock->read_at;
    if (clock->read_at > 0) clock->seconds += passed < 0.5 ? passed : 0.5;
    clock->read_at = now;
    return clock->seconds;
}

void clock_sleep(double duration) {
    const time_t whole = (time_t)duration;
    nanosleep(
        &(struct timespec){.tv_sec = whole, .tv_nsec = (long)((duration - (double)whole) * 1e9)},
        NULL);
}

HostName host_name(void) {
    HostName name = {0};
    (void)gethostname(name.text, sizeof name.text);
    return name;
}

int64_t pid_namespace_id(void) {
    struct stat space = {0};
    (void)stat("/proc/self/ns/pid", &space);
    uint64_t hash = space.st_ino;
    /* The first namespace has the same inode on every machine. */
    FILE *boot = fopen("/proc/sys/kernel/random/boot_id", "re");
    for (int c; boot && (c = fgetc(boot)) != EOF;) hash = random_at(hash, (uint64_t)c);
    if (boot) fclose(boot);
    return (int64_t)(hash >> 1);
}

uint64_t unique_id(void) {
    return random_at((uint64_t)(clock_wall() * 1e6), (uint64_t)getpid());
}

int event_create(void) {
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

void event_signal(int event) {
    (void)eventfd_write(event, 1);
}

void event_clear(int event) {
    (void)eventfd_read(event, &(eventfd_t){0});
}

void signal_hold(int number, bool held) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(held ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

static atomic_bool stopping;
static int stopping_event = -1;

static void request_stop(int number) {
    (void)number;
    int cause = errno;
    stopping = true;
    event_signal(stopping_event);
    errno = cause;
}

bool stop_install(Error *error) {
    stopping_event = event_create();
    if (stopping_event < 0) return FAIL_ERRNO(error, FAILURE, "cannot watch for signals");
    struct sigaction stop = {.sa_handler = request_stop, .sa_flags = SA_RESTART}, old;
    struct sigaction ignore = {.sa_handler = SIG_IGN};
    sigaction(SIGTERM, &stop, NULL);
    signal_hold(SIGTERM, false);
    /* Under nohup, a hang-up stays ignored. */
    if (sigaction(SIGHUP, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &stop, NULL);
    /* A closed terminal or a file size limit is a failed write, not the end of a run. */
    sigaction(SIGPIPE, &ignore, NULL);
    sigaction(SIGXFSZ, &ignore, NULL);

    const char *supervisor = getenv("MILLRACE_SUPERVISOR");
    if (!supervisor) return true;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != strtol(supervisor, NULL, 10)) request_stop(SIGTERM);
    return true;
}

bool stop_requested(void) {
    return stopping;
}

int stop_event(void) {
    return stopping_event;
}

bool stop_check(Error *error) {
    return !stopping || FAIL(error, STOPPED, "stopped");
}

int64_t memory_resident(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    const char *pages = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (file) fclose(file);
    return pages ? strtoll(pages, NULL, 10) * sysconf(_SC_PAGESIZE) : 0;
}
