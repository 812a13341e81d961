#include "common/base/path.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

Path path_format(const char *format, ...) {
    Path path;
    FORMAT_INTO(path.text, format);
    return path;
}

Path path_join(const char *folder, const char *name) {
    return path_format("%s/%s", folder, name);
}

bool path_is_too_long(const char *path) {
    return strnlen(path, PATH_MAX) == PATH_MAX;
}

Path path_parent(const char *path) {
    if (path_is_too_long(path)) return path_format("%s", path);
    const char *slash = strrchr(path, '/');
    return slash ? path_format("%.*s", slash == path ? 1 : (int)(slash - path), path)
                 : path_format(".");
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash && !path_is_too_long(path) ? slash + 1 : path;
}

Path path_absolute(const char *path) {
    if (path_is_too_long(path)) return path_format("%s", path);
    Path here, result;
    const char *home = getenv("HOME");
    while (strncmp(path, "./", 2) == 0 && path[2] != '/') path += 2;
    if (home && path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        result = path_format("%s%s", home, path + 1);
    else if (path[0] != '/' && getcwd(here.text, sizeof here.text))
        result = path_join(here.text, strcmp(path, ".") == 0 ? "" : path);
    else
        result = path_format("%s", path);
    for (size_t size = strlen(result.text);
         size > 1 && size < PATH_MAX && result.text[size - 1] == '/'; size--)
        result.text[size - 1] = '\0';
    return result;
}

#define DESCRIPTORS "/proc/self/fd/"

bool path_pin(const char *folder, Path *pinned, Error *error) {
    const int descriptor = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    *pinned = path_format(DESCRIPTORS "%d", descriptor);
    return descriptor >= 0 || FAIL_ERRNO(error, FAILURE, "%s", path_short(folder));
}

static const char *unpinned(const char *path) {
    static _Thread_local Path shown[4];
    static _Thread_local size_t turn;
    if (strncmp(path, DESCRIPTORS, strlen(DESCRIPTORS)) != 0) return path;
    const char *rest = strchrnul(path + strlen(DESCRIPTORS), '/');
    Path folder = {.text = ""};
    if (readlink(path_format("%.*s", (int)(rest - path), path).text, folder.text, PATH_MAX) <= 0 ||
        *folder.text != '/')
        return path;
    Path *result = &shown[turn++ % LENGTH(shown)];
    *result = path_format("%s%s", folder.text, rest);
    return result->text;
}

const char *path_within(const char *path, const char *folder) {
    const size_t size = strlen(folder);
    if (path_is_too_long(path) || strncmp(path, folder, size) != 0) return NULL;
    return !path[size] || path[size] == '/' ? path + size : NULL;
}

const char *path_short(const char *path) {
    Path here;
    path = unpinned(path);
    const char *rest = getcwd(here.text, sizeof here.text) ? path_within(path, here.text) : NULL;
    return rest && *rest ? rest + 1 : path;
}

bool path_same(const char *a, const char *b) {
    struct stat x, y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

bool path_is_taken(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

const char *path_temporary(void) {
    const char *folder = getenv("TMPDIR");
    return folder && path_is_folder(folder) ? folder : "/tmp";
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_ends_with(const char *path, const char *suffix) {
    size_t size = strlen(path), suffix_size = strlen(suffix);
    return size >= suffix_size && strcasecmp(path + size - suffix_size, suffix) == 0;
}

Path path_beside_program(const char *name) {
    Path program = {.text = ""};
    return readlink("/proc/self/exe", program.text, PATH_MAX) > 0
               ? path_join(path_parent(program.text).text, name)
               : program;
}
