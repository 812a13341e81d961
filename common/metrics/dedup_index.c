#include "common/metrics/dedup_index.h"

typedef struct {
    char source[32];
    int64_t instance, attempt, sequence;
} RecordId;

static RecordId *find(const DedupIndex *dedup, const char *source, int64_t instance) {
    RecordId *ids = (void *)dedup->latest.data;
    for (size_t i = 0; i < dedup->latest.size / sizeof *ids; i++)
        if (ids[i].instance == instance && strcmp(ids[i].source, source) == 0) return &ids[i];
    return NULL;
}

static bool read_id(const json_t *row, RecordId *id) {
    *id = (RecordId){.source = "",
                     .instance = json_get_integer(row, "instance"),
                     .attempt = json_get_integer(row, "attempt"),
                     .sequence = json_get_integer(row, "sequence")};
    int size = snprintf(id->source, sizeof id->source, "%s", json_get_text(row, "source"));
    return size > 0 && size < (int)sizeof id->source &&
           json_is_integer(json_object_get(row, "instance")) && id->attempt > 0 && id->sequence > 0;
}

bool row_has_id(const json_t *row) {
    return read_id(row, &(RecordId){0});
}

bool dedup_index_add(DedupIndex *dedup, const json_t *row) {
    RecordId id;
    if (!read_id(row, &id)) return false;
    RecordId *latest = find(dedup, id.source, id.instance);
    if (!latest)
        buffer_append(&dedup->latest, &id, sizeof id);
    else if (id.attempt > latest->attempt ||
             (id.attempt == latest->attempt && id.sequence > latest->sequence))
        *latest = id;
    else
        return false;
    return true;
}

int64_t dedup_index_attempt(const DedupIndex *dedup, const char *source, int64_t instance) {
    const RecordId *latest = find(dedup, source, instance);
    return latest ? latest->attempt : 0;
}
