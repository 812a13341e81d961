#include "logger/rewritable_file.h"

#include "common/base/files.h"
#include "logger/derived_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK = 1 << 16 };

bool rewritable_open(RewritableFile *f, const char *path, Error *error) {
    *f = (RewritableFile){.path = path_format("%s", path)};
    if (!folder_create(path_parent(path).text, error) || !derived_check(path, NULL, error))
        return false;
    /* A copy of the run may share the file, as a hard link. */
    struct stat status;
    if (stat(path, &status) == 0 && status.st_nlink > 1 && unlink(path) != 0)
        return FAIL_WRITE(error, f->path.text);
    f->descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    f->open = f->descriptor >= 0;
    f->old_size = f->open ? lseek(f->descriptor, 0, SEEK_END) : -1;
    return f->old_size >= 0 || FAIL_WRITE(error, f->path.text);
}

void rewritable_close(RewritableFile *f) {
    if (f->open) close(f->descriptor);
    f->open = false;
    buffer_free(&f->pending);
}

void rewritable_write(RewritableFile *f, const void *data, size_t size) {
    buffer_append(&f->pending, data, size);
    f->size += (int64_t)size;
}

/* Takes off the front of `bytes` what the file already has there. */
static void skip_equal(RewritableFile *f, Bytes *bytes) {
    char old[BLOCK];
    while (bytes->size > 0 && f->written < f->old_size) {
        ssize_t size =
            pread(f->descriptor, old, bytes->size < BLOCK ? bytes->size : BLOCK, f->written);
        ssize_t equal = 0;
        while (equal < size && old[equal] == bytes->data[equal]) equal++;
        *bytes = bytes_after(*bytes, (size_t)equal);
        f->written += equal;
        if (size <= 0 || equal < size) break;
    }
}

static bool write_pending(RewritableFile *f, bool ends_here, Error *error) {
    if (f->pending.failed) return FAIL_MEMORY(error);
    Bytes bytes = buffer_bytes(&f->pending);
    skip_equal(f, &bytes);
    if (f->written < f->old_size && (bytes.size > 0 || ends_here)) {
        if (ftruncate(f->descriptor, f->written) != 0) return FAIL_WRITE(error, f->path.text);
        f->old_size = f->written;
    }
    if (!file_write_all(f->descriptor, bytes)) return FAIL_WRITE(error, f->path.text);
    f->written = f->size;
    buffer_clear(&f->pending);
    return true;
}

bool rewritable_spill(RewritableFile *f, Error *error) {
    return (f->pending.size < BLOCK && !f->pending.failed) || write_pending(f, false, error);
}

bool rewritable_flush(RewritableFile *f, bool last, Error *error) {
    return write_pending(f, true, error) &&
           (!last || derived_sync(f->descriptor, f->path.text, error));
}
