#include "common/data/stores/token_spool.h"

#include <errno.h>
#include <unistd.h>

static bool sound(const IdSpool *s, bool ok, Error *error) {
    return ok || FAIL_ERRNO(error, FAILURE, "cannot write near %s", path_short(s->near.text));
}

bool id_spool_open(IdSpool *s, const char *near, Error *error) {
    const int descriptor = file_unnamed(near);
    *s = (IdSpool){descriptor >= 0 ? fdopen(descriptor, "w+") : NULL, path_format("%s", near)};
    if (s->file) return true;
    error_set_errno(error, errno == ENOSPC || errno == EIO ? FAILURE : BAD_INPUT,
                    "cannot make the folder %s", path_short(near));
    if (descriptor >= 0) close(descriptor);
    return false;
}

void id_spool_close(IdSpool *s) {
    if (s->file) fclose(s->file);
    s->file = NULL;
}

bool id_spool_write(IdSpool *s, Bytes bytes, Error *error) {
    return sound(s, fwrite(bytes.data, 1, bytes.size, s->file) == bytes.size, error);
}

bool id_spool_rewind(IdSpool *s, Error *error) {
    return sound(s, fseek(s->file, 0, SEEK_SET) == 0, error);
}

bool id_spool_read(IdSpool *s, size_t size, Buffer *out, Error *error) {
    void *end = buffer_extend(out, size);
    return end ? sound(s, fread(end, 1, size, s->file) == size, error) : FAIL_MEMORY(error);
}

bool id_spool_read_at(IdSpool *s, int64_t offset, void *out, size_t size, Error *error) {
    return sound(s, pread(fileno(s->file), out, size, offset) == (ssize_t)size, error);
}
