#include "common/base/temporary.h"

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/random.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A name is .NAME.millrace-MACHINE-PID-COUNT.tmp. */
#define INFIX ".millrace-"

static const double day = 86400;

/* Stands for the host and the container, within which a pid means one process. */
static uint64_t machine_id(void) {
    char host[HOST_NAME_MAX + 1] = "";
    struct stat space = {0};
    (void)gethostname(host, HOST_NAME_MAX);
    (void)stat("/proc/self/ns/pid", &space);
    uint64_t hash = space.st_ino;
    for (const char *c = host; *c; c++) hash = random_at(hash, (unsigned char)*c);
    return hash;
}

static bool is_abandoned(const char *path, const char *owner) {
    char *end, program[1];
    struct stat status;
    if (strtoull(owner, &end, 16) != machine_id() || *end != '-')
        return lstat(path, &status) == 0 && clock_wall() > (double)status.st_mtime + day;
    /* A zombie has no program either. */
    const Path link = path_format("/proc/%ld/exe", strtol(end + 1, NULL, 10));
    return readlink(link.text, program, sizeof program) < 0 && errno == ENOENT;
}

void temporaries_sweep(const char *folder) {
    DIR *entries = opendir(folder);
    if (!entries) return;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const char *infix = *entry->d_name == '.' ? strstr(entry->d_name, INFIX) : NULL;
        if (!infix || !path_ends_with(infix, ".tmp")) continue;
        const Path path = path_join(folder, entry->d_name);
        if (is_abandoned(path.text, infix + strlen(INFIX))) tree_remove(path.text);
    }
    closedir(entries);
}

Path temporary_for(const char *path) {
    static atomic_uint count;
    const Path folder = path_parent(path);
    temporaries_sweep(folder.text);
    const Path name = path_format("%s/.%.150s" INFIX "%016" PRIx64 "-%d-%u.tmp", folder.text,
                                  path_name(path), machine_id(), getpid(), count++);
    /* An earlier process may have had this pid. */
    if (path_is_taken(name.text)) unlink(name.text);
    return name;
}
