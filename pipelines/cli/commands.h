/* The commands that check, start and control pipelines. argv[0] is the command's name. */
#pragma once

#include "pipelines/cli/request.h"
#include "pipelines/plan/checks.h"

/* A run is checked and its folder set up. This process then becomes the supervisor, which so
 * inherits the run's lock. */
bool run_command(int argc, char **argv, Error *error);
bool start_command(int argc, char **argv, Error *error);

/* The checks of `run --dry-run`, once in a process that then ends: nothing is freed. */
Checks *run_check(const Request *request, bool fresh, Error *error);

/* Returns the exit status, which may be that of a signal. */
int sweep_main(int argc, char **argv);

bool status_command(int argc, char **argv, Error *error);
bool scale_command(int argc, char **argv, Error *error);
bool stop_command(int argc, char **argv, Error *error);
bool init_command(int argc, char **argv, Error *error);
bool keygen_command(int argc, char **argv, Error *error);
