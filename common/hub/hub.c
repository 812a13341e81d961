/* CACHE/models--OWNER--NAME holds blobs/ETAG, snapshots/COMMIT/FILE as links to those,
 * refs/REVISION, and .no_exist/COMMIT/FILE for what is known to be missing. */
#include "common/hub/hub.h"

#include "common/base/environment.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static Path home_folder(void) {
    const char *home = ENVIRONMENT("HF_HOME"), *caches = ENVIRONMENT("XDG_CACHE_HOME");
    return path_absolute(home ? home : path_join(caches ? caches : "~/.cache", "huggingface").text);
}

/* Empty if it cannot be read. */
static Path read_word(const char *path) {
    Mapping file;
    Error ignored;
    if (!mapping_open(&file, path, &ignored)) return (Path){""};
    const Bytes word = text_trim(file.bytes);
    const Path text = path_format("%.*s", (int)(word.size < PATH_MAX ? word.size : 0), word.data);
    mapping_close(&file);
    return text;
}

static Path find_token(void) {
    const char *token = ENVIRONMENT("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"),
               *file = ENVIRONMENT("HF_TOKEN_PATH");
    if (environment_says("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return (Path){""};
    if (token) return path_format("%.*s", (int)strcspn(token, " \r\n"), token);
    return read_word(file ? path_absolute(file).text : path_join(home_folder().text, "token").text);
}

static void name_folders(Hub *hub, const char *id) {
    const size_t size = strcspn(id, "@"), owner = strcspn(id, "/@");
    hub->repository = path_format("%.*s", (int)size, id);
    hub->revision = path_format("%s", id[size] ? id + size + 1 : "main");
    const char *given = ENVIRONMENT("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE");
    const Path root = given ? path_absolute(given) : path_join(home_folder().text, "hub");
    const Path name = owner < size ? path_format("models--%.*s--%s", (int)owner, id,
                                                 hub->repository.text + owner + 1)
                                   : path_format("models--%s", hub->repository.text);
    hub->cache = path_join(root.text, name.text);
    hub->locks = path_format("%s/.locks/%s", root.text, name.text);
}

static Path url_of(const Hub *hub, const char *revision, const char *name) {
    const char *endpoint = ENVIRONMENT("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    return path_format("%.*s/%s/resolve/%s/%s",
                       (int)(strlen(endpoint) - path_ends_with(endpoint, "/")), endpoint,
                       hub->repository.text, revision, name);
}

static Path reference_of(const Hub *hub) {
    return path_format("%s/refs/%s", hub->cache.text, hub->revision.text);
}

static void take_commit(Hub *hub, const char *commit) {
    snprintf(hub->commit, sizeof hub->commit, "%.*s", (int)sizeof hub->commit - 1, commit);
    hub->folder = path_format("%s/snapshots/%s", hub->cache.text, hub->commit);
}

/* `error` says why the hub cannot be asked. */
static bool use_cache(Hub *hub, Error *error) {
    const bool asked = hub->connection != NULL;
    hub_close(hub);
    const Path commit = read_word(reference_of(hub).text);
    take_commit(hub, *commit.text ? commit.text : hub->revision.text);
    const Error cause = *error;
    if (!path_is_folder(hub->folder.text))
        return FAIL(error, BAD_INPUT,
                    "%s: no such folder, nor a model in the Hugging Face cache, and %s",
                    hub->repository.text, cause.message);
    if (asked) say("note: using the cached %s, since %s", hub->repository.text, cause.message);
    return true;
}

bool hub_open(Hub *hub, const char *id, const char *first_file, Error *error) {
    *hub = (Hub){0};
    name_folders(hub, id);
    if (environment_says("HF_HUB_OFFLINE") || environment_says("TRANSFORMERS_OFFLINE")) {
        error_set(error, BAD_INPUT, "HF_HUB_OFFLINE forbids asking the hub");
        return use_cache(hub, error);
    }
    Remote remote;
    if (!(hub->connection = connection_open(find_token().text, error))) return false;
    if (!transfer_head(hub->connection, url_of(hub, hub->revision.text, first_file).text, &remote,
                       error)) {
        error_prefix(error, "the hub cannot be reached");
        return use_cache(hub, error);
    }
    if (remote.status == 200 && *remote.commit) {
        take_commit(hub, remote.commit);
        return true;
    }
    const bool unknown = remote.status == 401 || remote.status == 403 || remote.status == 404;
    error_set(error, BAD_INPUT, "the hub answers HTTP %ld%s", remote.status,
              unknown ? "; check the name, and for a private or gated model set HF_TOKEN" : "");
    return use_cache(hub, error);
}

void hub_close(Hub *hub) {
    connection_close(hub->connection);
    hub->connection = NULL;
}

/* Another process may be fetching the same blob; then this one waits, and finds it done. */
static int lock_blob(const Hub *hub, const char *etag, const char *name) {
    const Path path = path_format("%s/%s.lock", hub->locks.text, etag);
    int lock;
    for (bool said = false; (lock = file_lock(path.text)) < 0 && errno == EWOULDBLOCK;
         said = true) {
        if (!said) say("Waiting for another process that is downloading %s", name);
        clock_sleep(0.2);
    }
    return lock;
}

static bool download(const Hub *hub, const char *name, const Remote *remote, const char *blob,
                     Error *error) {
    const Path partial = path_format("%s.incomplete", blob),
               shown = path_join(hub->repository.text, name);
    if (!folder_create(hub->locks.text, error) || !folder_create(path_parent(blob).text, error))
        return false;
    const int lock = lock_blob(hub, remote->etag, shown.text);
    bool ok = true;
    if (!path_exists(blob)) {
        const int file = open(partial.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
        ok = (file >= 0 || FAIL_ERRNO(error, FAILURE, "cannot write %s", partial.text)) &&
             transfer_get(hub->connection, url_of(hub, hub->commit, name).text, file, remote->size,
                          shown.text, error) &&
             (fsync(file) == 0 || FAIL_ERRNO(error, FAILURE, "cannot write %s", partial.text)) &&
             file_rename(partial.text, blob, error);
        if (file >= 0) close(file);
    }
    if (lock >= 0) close(lock);
    return ok;
}

bool hub_fetch(Hub *hub, const char *name, Error *error) {
    const Path link = path_join(hub->folder.text, name);
    const Path absent = path_format("%s/.no_exist/%s/%s", hub->cache.text, hub->commit, name);
    if (!hub->connection || path_exists(link.text) || path_exists(absent.text)) return true;

    Remote remote;
    if (!transfer_head(hub->connection, url_of(hub, hub->commit, name).text, &remote, error))
        return FAIL_WITHIN(error, "%s/%s", hub->repository.text, name);
    if (remote.status == 404) {
        /* The mark only saves asking again, and the cache may be read-only. */
        Error ignored;
        if (folder_create(path_parent(absent.text).text, &ignored))
            file_replace(absent.text, bytes_of(""), &ignored);
        return true;
    }
    if (remote.status != 200 || !*remote.etag)
        return FAIL(error, FAILURE, "%s/%s: the hub answers HTTP %ld%s", hub->repository.text, name,
                    remote.status, remote.status == 200 ? " with no etag" : "");
    const Path blob = path_format("%s/blobs/%s", hub->cache.text, remote.etag);
    const Path target =
        path_format("../../%sblobs/%s", strchr(name, '/') ? "../" : "", remote.etag);
    return download(hub, name, &remote, blob.text, error) &&
           folder_create(path_parent(link.text).text, error) &&
           link_replace(link.text, target.text, error);
}

bool hub_has(Hub *hub, const char *name) {
    Remote remote;
    Error ignored;
    return hub->connection &&
           transfer_head(hub->connection, url_of(hub, hub->commit, name).text, &remote, &ignored) &&
           remote.status == 200;
}

bool hub_finish(const Hub *hub, Error *error) {
    const Path reference = reference_of(hub);
    if (!hub->connection || strcmp(hub->revision.text, hub->commit) == 0 ||
        strcmp(read_word(reference.text).text, hub->commit) == 0)
        return true;
    return folder_create(path_parent(reference.text).text, error) &&
           file_replace(reference.text, bytes_of(hub->commit), error);
}
