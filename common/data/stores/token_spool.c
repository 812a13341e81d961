#include "common/data/stores/token_spool.h"

#include <errno.h>
#include <unistd.h>

static bool check_io(const TokenSpool *s, bool ok, Error *error) {
    return ok || FAIL_ERRNO(error, FAILURE, "cannot write near %s", path_short(s->near.text));
}

bool token_spool_open(TokenSpool *s, const char *near, Error *error) {
    const int descriptor = file_unnamed(near);
    *s = (TokenSpool){.file = descriptor >= 0 ? fdopen(descriptor, "w+") : NULL,
                      .near = path_format("%s", near)};
    if (s->file) return true;
    error_set_errno(error, write_error_kind(errno), "cannot make the folder %s", path_short(near));
    if (descriptor >= 0) close(descriptor);
    return false;
}

void token_spool_close(TokenSpool *s) {
    if (s->file) fclose(s->file);
    s->file = NULL;
}

bool token_spool_write(TokenSpool *s, Bytes bytes, Error *error) {
    return check_io(s, fwrite(bytes.data, 1, bytes.size, s->file) == bytes.size, error);
}

bool token_spool_rewind(TokenSpool *s, Error *error) {
    return check_io(s, fseek(s->file, 0, SEEK_SET) == 0, error);
}

bool token_spool_read(TokenSpool *s, size_t size, Buffer *out, Error *error) {
    void *end = buffer_extend(out, size);
    return end ? check_io(s, fread(end, 1, size, s->file) == size, error) : FAIL_MEMORY(error);
}

bool token_spool_read_at(TokenSpool *s, int64_t offset, void *out, size_t size, Error *error) {
    return check_io(s, pread(fileno(s->file), out, size, offset) == (ssize_t)size, error);
}
