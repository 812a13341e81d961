/* The sweep's child processes, one at a time, and the signals that stop it. A child stays in the
 * sweep's process group, so that Ctrl-Z reaches it, and gets SIGTERM if the sweep dies. */
#pragma once

#include "common/base/error.h"

#include <sys/types.h>

/* From now on SIGINT, SIGTERM and SIGHUP are only noted. */
void sweep_catch_signals(void);

/* The first of those that came, or 0. */
int sweep_signal(void);

/* As fork, with an error where that fails. */
pid_t sweep_fork(Error *error);

/* Runs a command, which prints to `output`. Returns -1 on failure. */
pid_t sweep_spawn(char *const *command, int output, Error *error);

/* The same for a short one that is to finish whatever signal comes. It prints where we do. */
pid_t sweep_spawn_deaf(char *const *command, Error *error);

/* Returns the child's status as a shell gives it, and passes on a request to stop. `tick`, unless
 * NULL, is called a few times a second. */
int sweep_await(pid_t child, void (*tick)(void *), void *context);
