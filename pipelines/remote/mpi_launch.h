/* The supervisor's stand-in for a trainer of several ranks. */
#pragma once

#include "common/config/config.h"

/* Fails where run.ranks cannot be started here. */
bool mpi_check(const Config *config, Error *error);

/* Starts the ranks and ends as a lone trainer would, so a rank's crash gives a signal's status.
 * MPI's launcher would kill them a second after a request to stop, so that goes straight to the
 * first rank, which must be on this machine. */
int mpi_launch(const char *run_folder);
