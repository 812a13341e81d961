#include "pipelines/cli/live_processes.h"

#include "common/base/files.h"
#include "common/run/plan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* How far back in metrics.jsonl it looks. */
enum { TAIL_BYTES = 8 << 20 };

bool require_run(const char *run, Error *error) {
    return is_run_folder(run) ||
           FAIL(error, BAD_INPUT, "%s is not a run folder; name the run.dir of a run",
                path_short(run));
}

int64_t number_in(const char *path) {
    char line[32] = "";
    FILE *file = fopen(path, "re");
    const bool read = file && fgets(line, sizeof line, file);
    if (file) fclose(file);
    return read && *line != '\n' ? strtoll(line, NULL, 10) : -1;
}

pid_t local_holder(const char *path) {
    const int64_t pid = number_in(path);
    struct stat own, open;
    DIR *descriptors = pid > 0 && stat(path, &own) == 0
                           ? opendir(path_format("/proc/%lld/fd", (long long)pid).text)
                           : NULL;
    bool holds = false;
    for (const struct dirent *entry; descriptors && !holds && (entry = readdir(descriptors));)
        holds = fstatat(dirfd(descriptors), entry->d_name, &open, 0) == 0 &&
                open.st_dev == own.st_dev && open.st_ino == own.st_ino;
    if (descriptors) closedir(descriptors);
    return holds ? (pid_t)pid : 0;
}

pid_t live_supervisor(const char *run) {
    return local_holder(path_join(run, LOCK_FILE).text);
}

bool run_is_locked(const char *run) {
    const int descriptor = open(path_join(run, LOCK_FILE).text, O_RDONLY | O_CLOEXEC);
    const bool locked =
        descriptor >= 0 && flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (descriptor >= 0) close(descriptor);
    return locked;
}

json_t *live_roles(const char *run) {
    const Path folder = path_join(run, "pids");
    json_t *roles = json_object();
    struct dirent **names;
    const int count = scandir(folder.text, &names, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        char *name = names[i]->d_name;
        const pid_t pid =
            path_ends_with(name, ".pid") ? local_holder(path_join(folder.text, name).text) : 0;
        if (pid > 0) json_object_set_new(roles, strsep(&name, "."), json_integer(pid));
        free(names[i]);
    }
    if (count >= 0) free(names);
    return roles;
}

int64_t count_loaders(json_t *roles) {
    int64_t count = 0;
    for (void *at = json_object_iter(roles); at; at = json_object_iter_next(roles, at))
        count += bytes_start_with(bytes_of(json_object_iter_key(at)), "loader-");
    return count;
}

bool check_open_files(pid_t process, int64_t peers, Error *error) {
    /* Besides one for each peer, they hold up to 40. ZeroMQ aborts when it runs out. */
    const int64_t needed = peers + 56;
    struct rlimit limit;
    return prlimit(process, RLIMIT_NOFILE, NULL, &limit) != 0 || limit.rlim_max >= (rlim_t)needed ||
           FAIL(error, BAD_INPUT,
                "%lld loaders and evaluators need %lld open files, and the limit is %lld; use "
                "fewer, or raise it with ulimit -n",
                (long long)peers, (long long)needed, (long long)limit.rlim_max);
}

int64_t last_exit_status(const char *run) {
    return number_in(path_join(run, EXIT_STATUS_FILE).text);
}

json_t *latest_record(const char *run, const char *key) {
    SCOPED(mapping_close) Mapping file = {0};
    Error ignored;
    mapping_open(&file, path_join(run, "metrics.jsonl").text, &ignored);
    Bytes journal = file.bytes;
    const Label quoted = label_format("\"%s\":", key);
    if (journal.size > TAIL_BYTES) journal = bytes_after(journal, journal.size - TAIL_BYTES);
    while (journal.size > 0) {
        const char *newline = memrchr(journal.data, '\n', journal.size - 1);
        const Bytes line =
            newline ? bytes_after(journal, (size_t)(newline - journal.data) + 1) : journal;
        journal.size -= line.size;
        if (!memmem(line.data, line.size, quoted.text, strlen(quoted.text))) continue;
        json_t *row = json_loadb(line.data, line.size, JSON_ALLOW_NUL, NULL);
        if (json_object_get(row, key)) return row;
        json_decref(row);
    }
    return json_null();
}

int64_t newest_checkpoint_step(const char *run) {
    SCOPED(buffer_free) Buffer list = {0};
    Error ignored;
    int64_t step = -1;
    checkpoint_list(run, &list, &ignored);
    const CheckpointId *ids = (const void *)list.data;
    for (size_t i = 0; i < list.size / sizeof *ids; i++)
        if (ids[i].resumable) step = ids[i].step;
    return step;
}
