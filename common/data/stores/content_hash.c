#include "common/data/stores/content_hash.h"

#include "common/base/hash.h"
#include "common/base/process.h"
#include "common/data/stores/chat_store.h"
#include "common/data/stores/pair_store.h"
#include "common/data/stores/token_shard.h"

#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

/* Stored runs depend on this size. */
enum { BLOCK = 1 << 20 };

bool content_stamp(const char *path, ContentStamp *stamp, Error *error) {
    struct stat s;
    if (stat(path_data_file(path).text, &s) != 0)
        return FAIL_ERRNO(error, BAD_INPUT, "%s", path_short(path));
    /* Not the device, whose number differs from one machine of a cluster to the next. */
    snprintf(stamp->text, sizeof stamp->text, "%llu %lld %lld.%09ld %lld.%09ld",
             (unsigned long long)s.st_ino, (long long)s.st_size, (long long)s.st_mtim.tv_sec,
             s.st_mtim.tv_nsec, (long long)s.st_ctim.tv_sec, s.st_ctim.tv_nsec);
    stamp->size = s.st_size;
    return true;
}

void content_wait_for_tick(const char *path) {
    struct stat s;
    if (stat(path_data_file(path).text, &s) != 0) return;
    const double tick = s.st_ctim.tv_nsec > 0 ? 0.011 : 2;
    const double age = clock_wall() - (double)s.st_ctim.tv_sec - (double)s.st_ctim.tv_nsec * 1e-9;
    if (age < tick) clock_sleep(fmin(tick - age, tick));
}

static bool hash_flat(const char *path, ContentWatcher watcher, uint64_t *hash, Error *error) {
    Shard shard;
    char *block = malloc(BLOCK);
    bool ok = shard_open(&shard, path, (ShardHints){.width = 2}, 2, error) &&
              (block || FAIL_MEMORY(error));
    for (int64_t at = shard.layout.header; ok && at < shard.stamp.size; at += BLOCK) {
        const int64_t size = shard.stamp.size - at < BLOCK ? shard.stamp.size - at : BLOCK;
        ok = watcher.advance(watcher.context, (size_t)size, error) &&
             (pread(shard.descriptor, block, (size_t)size, at) == size ||
              FAIL_ERRNO(error, BAD_INPUT, "cannot read %s", path_short(path)));
        if (ok) *hash = hash_bytes((Bytes){block, (size_t)size}, *hash);
    }
    shard_close(&shard);
    free(block);
    return ok;
}

/* A teacher's ids follow from a side, and `millrace eval` makes the store without them. */
static bool drop_teacher(const LmdbReader *records, const PairSummary *summary, int64_t index,
                         Bytes *value, Buffer *copy, Error *error) {
    const size_t lengths = SIDES * sizeof(int32_t);
    Bytes sequences[MOST_SEQUENCES];
    buffer_clear(copy);
    buffer_append(copy, value->data, value->size);
    if (!buffer_check(copy, error)) return false;
    if (!pair_is_valid(summary, buffer_bytes(copy)))
        return lmdb_reader_refuse(records, index, error);
    pair_sequences(summary, buffer_bytes(copy), sequences);
    memmove(copy->data + sizeof(int32_t), copy->data, lengths);
    *value = (Bytes){copy->data + sizeof(int32_t), lengths + sequences[0].size + sequences[1].size};
    return true;
}

static bool hash_records(const char *path, ContentWatcher watcher, uint64_t *hash, Error *error) {
    LmdbReader records;
    const bool rows =
        lmdb_reader_open(&records, path, path_is_chat_store(path) ? CHAT_KIND : PAIRS_KIND, error);
    if (!rows) lmdb_reader_close(&records);
    bool ok = rows || lmdb_reader_open(&records, path, TOKENS_KIND, error);
    const int64_t items = json_get_integer(records.description, "count"),
                  count = rows ? items : (items + RECORD_TOKENS - 1) / RECORD_TOKENS;
    PairSummary pairs;
    SCOPED(buffer_free) Buffer copy = {0};
    const bool has_teacher = pair_summary_read(&pairs, records.description, records.stamp.size) &&
                             pairs.columns.extra == EXTRA_TEACHER;
    for (int64_t i = 0; ok && i < count; i++) {
        Bytes value;
        ok = lmdb_reader_get(&records, i, &value, error) &&
             watcher.advance(watcher.context, value.size, error) &&
             (!has_teacher || drop_teacher(&records, &pairs, i, &value, &copy, error));
        if (ok) *hash = hash_bytes(value, *hash);
    }
    lmdb_reader_close(&records);
    return ok;
}

/* A new owner or a further link changes only the last of the times, and not the content. */
static bool is_as_stamped(const char *path, const char *stamp, Error *error) {
    ContentStamp now;
    return content_stamp(path, &now, error) &&
           (strncmp(now.text, stamp, (size_t)(strrchr(now.text, ' ') - now.text) + 1) == 0 ||
            FAIL(error, BAD_INPUT, "%s has changed while it was in use; restore it, and run again",
                 path_short(path)));
}

bool content_hash(const char *path, const char *stamp, ContentWatcher watcher, uint64_t *hash,
                  Error *error) {
    *hash = 0;
    content_wait_for_tick(path);
    return (path_is_lmdb(path) ? hash_records : hash_flat)(path, watcher, hash, error) &&
           is_as_stamped(path, stamp, error);
}
