#include "common/net/ipc_socket.h"

#include "common/base/files.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

/* Once it was removed, anyone could make a folder of that name. */
static bool check_private(const char *folder, Error *error) {
    struct stat status;
    if (lstat(folder, &status) != 0)
        return errno == ENOENT || FAIL_ERRNO(error, FAILURE, "%s", folder);
    return (S_ISDIR(status.st_mode) && status.st_uid == geteuid() && (status.st_mode & 077) == 0) ||
           FAIL(error, FAILURE, "%s is not a private folder of this user; remove it, or set TMPDIR",
                folder);
}

bool socket_folder_make(const char *folder, Error *error) {
    return folder_create(path_parent(folder).text, error) &&
           (mkdir(folder, 0700) == 0 || errno == EEXIST ||
            FAIL_ERRNO(error, FAILURE, "cannot make %s", folder)) &&
           check_private(folder, error);
}

bool ipc_attach(const char *folder, const char *name, void *socket, bool serving, Error *error) {
    const Path endpoint = path_format("ipc://%s/%s", folder, name);
    return (serving ? socket_folder_make : check_private)(folder, error) &&
           ((serving ? zmq_bind : zmq_connect)(socket, endpoint.text) == 0 ||
            FAIL(error, FAILURE, "cannot %s %s: %s", serving ? "listen on" : "connect to",
                 endpoint.text, zmq_strerror(errno)));
}

/* The old listener is left open, since closing it would cut its connections. The new one must not
 * take the keys that were set for TCP. */
bool ipc_restore(const char *folder, const char *name, void *socket, Error *error) {
    if (path_exists(path_join(folder, name).text)) return true;
    zmq_setsockopt(socket, ZMQ_CURVE_SERVER, &(int){0}, sizeof(int));
    return ipc_attach(folder, name, socket, true, error);
}
