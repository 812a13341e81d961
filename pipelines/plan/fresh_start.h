/* Setting a run aside for a new one, as one change. The new run's first files are staged in a
 * hidden folder. Once a link there names where the old run goes, the change is made, if need be by
 * the next command. The caller holds the run's lock. */
#pragma once

#include "common/base/path.h"

/* Where an earlier run goes, relative to its folder: beside it, or inside where it is a mount or
 * its parent is closed. */
Path fresh_start_target(const char *run);

/* Makes the empty folder in which to stage them. */
bool fresh_start_stage(const char *run, Path *staging, Error *error);

/* Moves the earlier run, if there is one, to RUN.old-N, and what is staged into its place. */
bool fresh_start_commit(const char *run, Error *error);

/* Completes a change that was cut short, or drops one that was never committed. */
bool fresh_start_recover(const char *run, Error *error);
