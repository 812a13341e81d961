/* What MPI's launcher starts for each rank. It runs the trainer as its child and watches it, as the
 * supervisor does on its own machine. It reports that the host is alive, and how the rank fails. */
#pragma once

#include "common/base/error.h"

/* Takes RUN_FOLDER RANKS HANG_TIMEOUT WAIT_TIMEOUT, and returns the rank's exit status. */
enum { RANK_MONITOR_ARGUMENTS = 4 };
int rank_monitor(char **arguments);
