/* The process of run.launcher, such as mpirun, and its output. There is one at a time. */
#pragma once

#include "pipelines/remote/rank_roster.h"

#include <sys/types.h>

typedef struct {
    pid_t pid;
    int status;  /* as a shell gives it, or -1 while it lives */
    int output;  /* a pipe, or -1 once that has ended */
    Buffer line; /* the part that has come */
} Launcher;

/* Fails unless run.launcher is a command here. */
bool launcher_check(const Config *config, Error *error);

/* From now on Ctrl-Z suspends the ranks too. */
bool launcher_start(Launcher *launcher, const Config *config, const char *run_folder, Error *error);

/* Waits a moment for output, and tells the roster of it. What is no report goes on to standard
 * error. Returns whether the launcher lives. */
bool launcher_poll(Launcher *launcher, RankRoster *roster, double now);

/* Asks it to end the ranks, and itself. */
void launcher_interrupt(const Launcher *launcher);

/* Unless it has ended well, kills it and what it has started here. */
void launcher_close(Launcher *launcher);
