#include "common/base/path.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

Path path_format(const char *format, ...) {
    Path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

Path path_join(const char *folder, const char *name) {
    return path_format("%s/%s", folder, name);
}

Path path_parent(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? path_format("%.*s", slash == path ? 1 : (int)(slash - path), path)
                 : path_format(".");
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

Path path_absolute(const char *path) {
    Path here, result;
    const char *home = getenv("HOME");
    while (strncmp(path, "./", 2) == 0 && path[2] != '/') path += 2;
    if (home && path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        result = path_format("%s%s", home, path + 1);
    else if (path[0] != '/' && getcwd(here.text, sizeof here.text))
        result = path_join(here.text, strcmp(path, ".") == 0 ? "" : path);
    else
        result = path_format("%s", path);
    for (size_t size = strlen(result.text); size > 1 && result.text[size - 1] == '/'; size--)
        result.text[size - 1] = '\0';
    return result;
}

const char *path_short(const char *path) {
    Path here;
    if (!getcwd(here.text, sizeof here.text)) return path;
    size_t size = strlen(here.text);
    return strncmp(path, here.text, size) == 0 && path[size] == '/' ? path + size + 1 : path;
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
    Path program = {""};
    return readlink("/proc/self/exe", program.text, PATH_MAX) > 0
               ? path_join(path_parent(program.text).text, name)
               : program;
}
