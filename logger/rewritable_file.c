#include "logger/rewritable_file.h"

#include "common/base/files.h"
#include "logger/derived_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK = 1 << 16 };

static bool refuse(const Mirror *m, Error *error) {
    return FAIL_ERRNO(error, FAILURE, "cannot write %s", path_short(m->path.text));
}

bool mirror_open(Mirror *m, const char *path, Error *error) {
    *m = (Mirror){.path = path_format("%s", path)};
    if (!folder_create(path_parent(path).text, error) || !derived_check(path, NULL, error))
        return false;
    /* A copy of the run may share the file, as a hard link. */
    struct stat status;
    if (stat(path, &status) == 0 && status.st_nlink > 1 && unlink(path) != 0)
        return refuse(m, error);
    m->descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    m->open = m->descriptor >= 0;
    m->inherited = m->open ? lseek(m->descriptor, 0, SEEK_END) : -1;
    return m->inherited >= 0 || refuse(m, error);
}

void mirror_close(Mirror *m) {
    if (m->open) close(m->descriptor);
    m->open = false;
    buffer_free(&m->pending);
}

void mirror_write(Mirror *m, const void *data, size_t size) {
    buffer_append(&m->pending, data, size);
    m->size += (int64_t)size;
}

void mirror_write_number(Mirror *m, uint64_t number, size_t size) {
    uint8_t bytes[sizeof number];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)(number >> 8 * i);
    mirror_write(m, bytes, size);
}

/* Takes off the front of `bytes` what the file already has there. */
static void skip_equal(Mirror *m, Bytes *bytes) {
    char old[BLOCK];
    while (bytes->size > 0 && m->settled < m->inherited) {
        ssize_t size =
            pread(m->descriptor, old, bytes->size < BLOCK ? bytes->size : BLOCK, m->settled);
        ssize_t equal = 0;
        while (equal < size && old[equal] == bytes->data[equal]) equal++;
        *bytes = (Bytes){bytes->data + equal, bytes->size - (size_t)equal};
        m->settled += equal;
        if (size <= 0 || equal < size) break;
    }
}

static bool settle(Mirror *m, bool ends_here, Error *error) {
    if (m->pending.failed) return FAIL_MEMORY(error);
    Bytes bytes = buffer_bytes(&m->pending);
    skip_equal(m, &bytes);
    if (m->settled < m->inherited && (bytes.size > 0 || ends_here)) {
        if (ftruncate(m->descriptor, m->settled) != 0) return refuse(m, error);
        m->inherited = m->settled;
    }
    if (!file_write_all(m->descriptor, bytes)) return refuse(m, error);
    m->settled = m->size;
    buffer_clear(&m->pending);
    return true;
}

bool mirror_check(Mirror *m, Error *error) {
    return (m->pending.size < BLOCK && !m->pending.failed) || settle(m, false, error);
}

bool mirror_flush(Mirror *m, bool last, Error *error) {
    return settle(m, true, error) && (!last || derived_sync(m->descriptor, m->path.text, error));
}
