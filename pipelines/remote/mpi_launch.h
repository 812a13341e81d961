/* The supervisor's stand-in for a trainer of several ranks. */
#pragma once

#include "common/config/config.h"

/* Fails where run.ranks cannot be started here. */
bool mpi_check(const Config *config, Error *error);

/* Starts the ranks and ends as a lone trainer would. After a fault it ends them all, names the rank
 * in its last line and in the metrics, and gives a signal's status. MPI's launcher would kill the
 * ranks a second after a request to stop, so that goes straight to the first. */
int mpi_launch(const char *run_folder);
