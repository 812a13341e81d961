/* The commands that check, start and control pipelines. argv[0] is the command's name. */
#pragma once

#include "common/base/error.h"

/* A run is checked and its folder set up. This process then becomes the supervisor, which so
 * inherits the run's lock. */
bool run_command(int argc, char **argv, Error *error);
bool start_command(int argc, char **argv, Error *error);

bool status_command(int argc, char **argv, Error *error);
bool scale_command(int argc, char **argv, Error *error);
bool stop_command(int argc, char **argv, Error *error);
bool init_command(int argc, char **argv, Error *error);
bool keygen_command(int argc, char **argv, Error *error);
