#include "common/run/data_hashes.h"

#include "common/base/allocate.h"
#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/base/number.h"
#include "common/base/process.h"
#include "common/base/progress_bar.h"
#include "common/base/random.h"
#include "common/base/thread.h"
#include "common/data/readers/flores.h"
#include "common/data/readers/input_files.h"
#include "common/data/stores/content_hash.h"

#include <stdatomic.h>

enum { DIGESTS_VERSION = 1 };

const char *const data_kind_keys[DATA_KINDS] = {"data.train", "data.val", "eval.flores"};

/* Under each kind's key, `root` has a list of stamps, or else a name with its digest. */
struct Digests {
    pthread_mutex_t mutex;
    atomic_bool cancelled;
    json_t *root;
    json_t *hashes; /* by stamp */
    json_t *raw;    /* the stamp of each kind's raw data */
};

Digests *digests_read(const char *folder, Error *error) {
    const Path path = path_join(folder ? folder : "", DIGESTS_FILE);
    json_t *root = folder && path_exists(path.text)
                       ? json_read_versioned(path.text, DIGESTS_VERSION, error)
                       : json_pack("{si}", "version", DIGESTS_VERSION);
    Digests *d = root ? allocate(1, sizeof *d, error) : NULL;
    if (!d) {
        json_decref(root);
        return NULL;
    }
    pthread_mutex_init(&d->mutex, NULL);
    d->root = root;
    d->hashes = json_object();
    d->raw = json_object();
    json_object_update(d->raw, json_object_get(root, "raw"));
    json_object_update(d->hashes, json_object_get(root, "hashes"));
    return d;
}

void digests_close(Digests *d) {
    if (!d) return;
    pthread_mutex_destroy(&d->mutex);
    json_decref(d->root);
    json_decref(d->hashes);
    json_decref(d->raw);
    free(d);
}

static json_t *entry_of(const Digests *d, DataKind kind) {
    return json_object_get(d->root, data_kind_keys[kind]);
}

static const char *stamp_at(const json_t *stamps, size_t index) {
    const char *stamp = json_string_value(json_array_get(stamps, index));
    return stamp ? stamp : "";
}

bool digests_write(Digests *d, const char *folder, Error *error) {
    LOCK_UNTIL_RETURN(&d->mutex);
    json_t *used = json_object();
    for (DataKind kind = 0; kind < DATA_KINDS; kind++) {
        for (size_t i = 0; i <= json_array_size(entry_of(d, kind)); i++) {
            const char *stamp = i > 0 ? stamp_at(entry_of(d, kind), i - 1)
                                      : json_get_text(d->raw, data_kind_keys[kind]);
            json_object_set(used, stamp, json_object_get(d->hashes, stamp));
        }
    }
    json_object_set(d->root, "raw", d->raw);
    json_object_set_new(d->root, "hashes", used);
    return json_write_new(path_join(folder, DIGESTS_FILE).text, json_incref(d->root), error);
}

void digests_learn(Digests *d, Digests *other) {
    json_object_update_missing(d->hashes, other->hashes);
}

static void put(Digests *d, json_t *object, const char *key, json_t *value) {
    LOCK_UNTIL_RETURN(&d->mutex);
    json_object_set_new(object, key, value);
}

bool digests_list(Digests *d, DataKind kind, const char *list, Error *error) {
    SCOPED(buffer_free) Buffer paths = {0};
    json_t *stamps = json_array();
    bool ok = paths_expand(list, &paths, error);
    Path path;
    for (const char *rest = buffer_text(&paths); ok && list_next(&rest, &path);) {
        ContentStamp stamp;
        ok = content_stamp(path.text, &stamp, error) &&
             (json_array_append_new(stamps, json_string(stamp.text)) == 0 || FAIL_MEMORY(error));
    }
    put(d, d->root, data_kind_keys[kind], stamps);
    return ok;
}

bool digests_lists(Digests *d, DataKind kind) {
    LOCK_UNTIL_RETURN(&d->mutex);
    return json_array_size(entry_of(d, kind)) > 0;
}

/* The stamp of a listed store, if it has no hash yet. */
static bool lacks_hash(Digests *d, DataKind kind, size_t index, Path *stamp) {
    LOCK_UNTIL_RETURN(&d->mutex);
    *stamp = path_format("%s", stamp_at(entry_of(d, kind), index));
    return !json_object_get(d->hashes, stamp->text);
}

static bool hash_listed(Digests *d, DataKind kind, const char *list, int64_t most,
                        ContentWatcher watcher, Error *error) {
    if (!digests_lists(d, kind) || digests_get(d, kind)) return true;
    SCOPED(buffer_free) Buffer paths = {0};
    bool ok = paths_expand(list, &paths, error);
    const char *rest = buffer_text(&paths);
    Path path, listed;
    for (size_t i = 0; ok && list_next(&rest, &path); i++) {
        ContentStamp now;
        uint64_t hash;
        if (!lacks_hash(d, kind, i, &listed)) continue;
        if (!(ok = content_stamp(path.text, &now, error)) || (most -= now.size) < 0) break;
        ok = content_hash(path.text, listed.text, watcher, &hash, error);
        if (ok) put(d, d->hashes, listed.text, json_string(label_hash(hash).text));
    }
    return ok && (most < 0 || digests_get(d, kind) ||
                  FAIL(error, BAD_INPUT, "%s has lost files while it was in use; restore them",
                       data_kind_keys[kind]));
}

static bool check_cancelled(void *digests, size_t bytes, Error *error) {
    (void)bytes;
    return !((Digests *)digests)->cancelled || FAIL(error, STOPPED, "stopped");
}

bool digests_hash(Digests *d, DataKind kind, const char *list, int64_t most, Error *error) {
    return hash_listed(d, kind, list, most,
                       (ContentWatcher){.advance = check_cancelled, .context = d}, error);
}

typedef struct {
    DataKind kind;
    uint64_t bytes;
    ProgressBar bar;
} HashProgress;

static bool show_progress(void *context, size_t bytes, Error *error) {
    HashProgress *progress = context;
    progress->bytes += bytes;
    if (clock_now() >= progress->bar.due)
        progress_bar_show(&progress->bar, -1, "%s of %s hashed", label_bytes(progress->bytes).text,
                          data_kind_keys[progress->kind]);
    return stop_check(error);
}

bool digests_hash_here(Digests *d, DataKind kind, const char *list, Error *error) {
    HashProgress progress = {.kind = kind};
    const bool ok =
        hash_listed(d, kind, list, INT64_MAX,
                    (ContentWatcher){.advance = show_progress, .context = &progress}, error);
    progress_bar_end(&progress.bar);
    return ok;
}

void digests_cancel(Digests *d) {
    d->cancelled = true;
}

uint64_t digests_get(Digests *d, DataKind kind) {
    LOCK_UNTIL_RETURN(&d->mutex);
    const json_t *entry = entry_of(d, kind);
    uint64_t digest = json_get_hash(entry, "digest");
    for (size_t i = 0; i < json_array_size(entry) && (i == 0 || digest); i++)
        digest = json_object_get(d->hashes, stamp_at(entry, i))
                     ? random_at(digest, json_get_hash(d->hashes, stamp_at(entry, i)))
                     : 0;
    return digest;
}

void digests_set(Digests *d, DataKind kind, const char *name, uint64_t digest) {
    put(d, d->root, data_kind_keys[kind],
        json_pack("{ss ss}", "name", name, "digest", label_hash(digest).text));
}

/* With no folders, since those differ from machine to machine. */
Path digest_name(const Config *c, DataKind kind) {
    if (kind != DATA_FLORES) return path_format("%s", path_name(c->data.val));
    return path_format("%s %s %s %s %s", path_name(c->eval.flores), c->eval.split,
                       label_hash(hash_bytes(bytes_of(c->eval.languages), 0)).text,
                       path_name(c->eval.augmented), *c->data.val ? "" : "alone");
}

uint64_t digests_named(Digests *d, DataKind kind, const char *name) {
    const json_t *entry = entry_of(d, kind);
    return strcmp(json_get_text(entry, "name"), name) == 0 ? json_get_hash(entry, "digest") : 0;
}

uint64_t digests_recall(Digests *d, uint64_t stamp) {
    return stamp ? json_get_hash(d->hashes, label_hash(stamp).text) : 0;
}

void digests_remember(Digests *d, DataKind kind, uint64_t stamp, uint64_t hash) {
    put(d, d->raw, data_kind_keys[kind], json_string(label_hash(stamp).text));
    put(d, d->hashes, label_hash(stamp).text, json_string(label_hash(hash).text));
}

bool digests_compare(Digests *now, Digests *earlier, DataKind kind, const char *list,
                     DataMatch *match, Error *error) {
    digests_learn(now, earlier);
    digests_learn(earlier, now);
    *match = DATA_SAME;
    if (!digests_list(now, kind, list, error)) return false;
    if (json_equal(entry_of(now, kind), entry_of(earlier, kind))) return true;
    *match = DATA_UNKNOWN;
    if (!digests_get(earlier, kind)) return true;
    if (!digests_hash_here(now, kind, list, error)) return false;
    *match = digests_get(now, kind) == digests_get(earlier, kind) ? DATA_SAME : DATA_DIFFERENT;
    return true;
}

int64_t digests_edits(Digests *d) {
    LOCK_UNTIL_RETURN(&d->mutex);
    return json_get_integer(d->root, "edits");
}

void digests_set_edits(Digests *d, int64_t edits) {
    put(d, d->root, "edits", json_integer(edits));
}

static bool digest_split(const Config *c, const char *split, const char *languages,
                         uint64_t *digest, Error *error) {
    SCOPED(rows_free) Rows lines = {0};
    Path language = {.text = FLORES_PIVOT};
    bool ok;
    do {
        ok = flores_read(c->eval.flores, split, language.text, &lines, error);
        for (size_t i = 0; ok && i < rows_count(&lines); i++)
            *digest = hash_bytes(rows_at(&lines, i), *digest);
    } while (ok && list_next(&languages, &language));
    return ok;
}

bool digest_flores(const Config *c, uint64_t *digest, Error *error) {
    SCOPED(buffer_free) Buffer languages = {0};
    int64_t size;
    *digest = 0;
    const bool validates = !*c->data.val && c->data.holdout == 0;
    return (!*c->eval.augmented || hash_file(c->eval.augmented, digest, &size, error)) &&
           flores_languages(c->eval.flores, c->eval.split, c->eval.languages, &languages, error) &&
           digest_split(c, c->eval.split, buffer_text(&languages), digest, error) &&
           (!validates || digest_split(c, "dev", buffer_text(&languages), digest, error));
}
