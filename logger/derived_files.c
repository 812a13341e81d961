#include "logger/derived_files.h"

#include "common/base/files.h"

#include <sys/stat.h>
#include <unistd.h>

static bool refuse(const char *path, const char *what, Error *error) {
    return FAIL(error, BAD_INPUT, "%s is %s, and is left as it is; move it away", path_short(path),
                what);
}

bool derived_check(const char *path, const Signature *signature, Error *error) {
    struct stat status;
    if (lstat(path, &status) != 0) return true;
    if (!S_ISREG(status.st_mode))
        return refuse(path, S_ISLNK(status.st_mode) ? "a link" : "not a plain file", error);
    if (!signature || status.st_size == 0) return true;
    Mapping file;
    if (!mapping_open(&file, path, error)) return false;
    const bool ours =
        bytes_start_with(file.bytes, signature->start) &&
        memmem(file.bytes.data, file.bytes.size, signature->mark, strlen(signature->mark));
    mapping_close(&file);
    return ours || refuse(path, "not a file that Millrace wrote", error);
}

bool derived_sync(int descriptor, const char *path, Error *error) {
    struct stat written, named;
    if (fsync(descriptor) != 0 || fstat(descriptor, &written) != 0 || lstat(path, &named) != 0)
        return FAIL_WRITE(error, path);
    return (written.st_dev == named.st_dev && written.st_ino == named.st_ino) ||
           FAIL(error, FAILURE, "%s was replaced while it was being written", path_short(path));
}
