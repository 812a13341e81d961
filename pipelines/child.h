/* Starting one process, and waiting for it. */
#pragma once

#include "common/base/error.h"

#include <sys/types.h>

/* It gets SIGTERM when this process dies. Ctrl-C is this process's to act on: the child ignores it,
 * and with `apart` is outside the terminal's reach altogether. Returns -1 on failure. */
pid_t child_start(char *const *command, bool apart, Error *error);

/* Whether it ended within that time. `status` is as a shell gives it. */
bool child_wait(pid_t child, double seconds, int *status);
