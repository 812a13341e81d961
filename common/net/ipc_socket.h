/* A channel on the run's own machine: a socket file in a folder that only the user can open. */
#pragma once

#include "common/base/path.h"

/* Makes the folder if it is gone, and fails unless it is private. */
bool socket_folder_make(const char *folder, Error *error);

/* A server makes the folder, and binds. A client connects, and ZeroMQ waits for the server. */
bool ipc_attach(const char *folder, const char *name, void *socket, bool serving, Error *error);

/* Listens again if the socket's file has been removed, as by a cleaner of TMPDIR. Peers that are
 * connected stay so. */
bool ipc_restore(const char *folder, const char *name, void *socket, Error *error);
