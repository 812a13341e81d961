#include "logger/journal.h"

#include "common/base/files.h"
#include "common/base/text.h"

#include <fcntl.h>
#include <math.h>
#include <unistd.h>

bool journal_open(Journal *journal, const char *run_folder, Error *error) {
    *journal = (Journal){.path = path_join(run_folder, METRICS_FILE), .descriptor = -1};
    int64_t whole;
    if (!ledger_read(&journal->ledger, journal->path.text, &whole, error)) return false;
    journal->descriptor = open(journal->path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return (journal->descriptor >= 0 && ftruncate(journal->descriptor, whole) == 0) ||
           FAIL_ERRNO(error, FAILURE, "%s", path_short(journal->path.text));
}

void journal_close(Journal *journal) {
    if (journal->descriptor >= 0) close(journal->descriptor);
    ledger_free(&journal->ledger);
    buffer_free(&journal->pending);
}

static json_t *json_of(const msgpack_object *value) {
    switch (value->type) {
    case MSGPACK_OBJECT_NIL: return json_null();
    case MSGPACK_OBJECT_BOOLEAN: return json_boolean(value->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return value->via.u64 <= INT64_MAX ? json_integer(value->via.i64)
                                           : json_real((double)value->via.u64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER: return json_integer(value->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return isfinite(value->via.f64) ? json_real(value->via.f64) : json_null();
    case MSGPACK_OBJECT_STR: {
        Buffer text = {0};
        text_append_valid(&text, (Bytes){value->via.str.ptr, value->via.str.size});
        json_t *string = json_stringn(buffer_text(&text), text.size);
        buffer_free(&text);
        return string;
    }
    default: return NULL;
    }
}

json_t *journal_row(Fields *record) {
    json_t *row = json_object();
    bool ok = true;
    for (uint32_t i = 0; ok && i < record->via.map.size; i++) {
        json_t *key = json_of(&record->via.map.ptr[i].key);
        ok = json_object_set_new(row, json_string_value(key),
                                 json_of(&record->via.map.ptr[i].val)) == 0;
        json_decref(key);
    }
    RecordId id;
    if (ok && record_id(row, &id) && field_count(record, "step") >= 0) return row;
    json_decref(row);
    return NULL;
}

bool journal_add(Journal *journal, const json_t *row) {
    RecordId id;
    if (!record_id(row, &id) || !ledger_enter(&journal->ledger, &id)) return false;
    json_append(&journal->pending, row, 0);
    return true;
}

bool journal_commit(Journal *journal, Error *error) {
    if (journal->pending.failed) return FAIL_MEMORY(error);
    if (journal->pending.size == 0) return true;
    if (!file_write_all(journal->descriptor, buffer_bytes(&journal->pending)) ||
        fdatasync(journal->descriptor) != 0)
        return FAIL_ERRNO(error, FAILURE, "cannot write %s", path_short(journal->path.text));
    buffer_clear(&journal->pending);
    return true;
}
