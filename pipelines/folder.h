/* The run folder: owning it, and making it ready for the processes. */
#pragma once

#include "pipelines/checks.h"

/* Takes the lock that marks a live run, unless `*lock` is one already. Without `create`, a folder
 * that has never had a run is left untouched. */
bool folder_lock(const char *run, bool create, int *lock, Error *error);

/* Sets an earlier run aside if asked to, then writes the settings and the plan. */
bool folder_set_up(Checks *checks, Error *error);
