/* Starting one process, and waiting for it. */
#pragma once

#include "common/base/error.h"

#include <sys/types.h>

/* It is told to end when this process dies. Ctrl-C is this process's to act on, so the child
 * ignores it. One in a `new_session` has no terminal, and does not hear a SIGTERM that is sent to
 * everyone either. Returns -1 on failure. */
pid_t child_start(char *const *command, bool new_session, Error *error);

/* Whether it ended within that time. `status` is as a shell gives it. */
bool child_wait(pid_t child, double seconds, int *status);
