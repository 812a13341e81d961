/* Starting one process, and waiting for it. */
#pragma once

#include "common/base/error.h"

#include <sys/types.h>

/* It is told to end when this process dies. Ctrl-C is this process's to act on, so the child
 * ignores it. Returns -1 on failure. */
pid_t child_start(char *const *command, Error *error);

/* The same in a session of its own, with all that it prints going to `output`. It has no terminal,
 * and does not hear a SIGTERM that is sent to everyone either. */
pid_t child_start_apart(char *const *command, int output, Error *error);

/* Whether it ended within that time. `status` is as a shell gives it. */
bool child_wait(pid_t child, double seconds, int *status);
