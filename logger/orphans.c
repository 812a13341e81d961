#include "logger/orphans.h"

#include "common/base/files.h"
#include "common/metrics/spool.h"

#include <dirent.h>
#include <unistd.h>

static bool drain(const char *path, TakeRecords *take, void *context, Error *error) {
    Spool spool;
    Buffer records = {0};
    bool ok = spool_open(&spool, path, error);
    while (ok) {
        spool_peek(&spool, &records);
        if (records.size == 0) break;
        ok = take(context, buffer_bytes(&records), error);
        if (ok) spool_pop(&spool, records.size);
    }
    spool_close(&spool);
    buffer_free(&records);
    return ok;
}

bool orphans_drain(const char *run, TakeRecords *take, void *context, Error *error) {
    const Path spools = path_join(run, "spool");
    DIR *folder = opendir(spools.text);
    bool ok = true;
    for (const struct dirent *entry; ok && folder && (entry = readdir(folder));) {
        const Path pid_file = path_format("%s/pids/%s.pid", run, entry->d_name);
        const int lock = path_exists(pid_file.text) ? file_lock(pid_file.text) : -1;
        if (lock < 0) continue;
        ok = drain(path_join(spools.text, entry->d_name).text, take, context, error);
        close(lock);
    }
    if (folder) closedir(folder);
    return ok;
}
