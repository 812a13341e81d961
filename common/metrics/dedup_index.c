#include "common/metrics/dedup_index.h"

#include "common/base/path.h"

#include <errno.h>

static RecordId *find(const Ledger *ledger, const char *source, int64_t instance) {
    RecordId *ids = (void *)ledger->latest.data;
    for (size_t i = 0; i < ledger->latest.size / sizeof *ids; i++)
        if (ids[i].instance == instance && strcmp(ids[i].source, source) == 0) return &ids[i];
    return NULL;
}

bool record_id(const json_t *row, RecordId *id) {
    *id = (RecordId){"", json_get_integer(row, "instance"), json_get_integer(row, "attempt"),
                     json_get_integer(row, "sequence")};
    int size = snprintf(id->source, sizeof id->source, "%s", json_get_text(row, "source"));
    return size > 0 && size < (int)sizeof id->source &&
           json_is_integer(json_object_get(row, "instance")) && id->attempt > 0 && id->sequence > 0;
}

bool ledger_enter(Ledger *ledger, const RecordId *id) {
    RecordId *latest = find(ledger, id->source, id->instance);
    if (latest && (id->attempt < latest->attempt ||
                   (id->attempt == latest->attempt && id->sequence <= latest->sequence)))
        return false;
    if (latest)
        *latest = *id;
    else
        buffer_append(&ledger->latest, id, sizeof *id);
    return true;
}

int64_t ledger_attempt(const Ledger *ledger, const char *source, int64_t instance) {
    const RecordId *latest = find(ledger, source, instance);
    return latest ? latest->attempt : 0;
}

bool ledger_read(Ledger *ledger, const char *path, int64_t *whole_size, Error *error) {
    *whole_size = 0;
    FILE *file = fopen(path, "re");
    if (!file) return errno == ENOENT || FAIL_ERRNO(error, FAILURE, "%s", path_short(path));
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, file)) > 0 && line[size - 1] == '\n';
         *whole_size += size) {
        RecordId id;
        json_t *row = json_loadb(line, (size_t)size, JSON_ALLOW_NUL, NULL);
        if (record_id(row, &id)) ledger_enter(ledger, &id);
        json_decref(row);
    }
    bool ok = feof(file) || FAIL_ERRNO(error, FAILURE, "%s", path_short(path));
    free(line);
    fclose(file);
    return ok;
}

void ledger_free(Ledger *ledger) {
    buffer_free(&ledger->latest);
}
