/* `millrace run` and `millrace start`, up to the point where processes start. A run is checked and
 * its folder set up, and then this process becomes the supervisor, which so inherits the run's
 * lock. */
#pragma once

#include "common/base/error.h"

bool run_command(int argc, char **argv, Error *error);
bool start_command(int argc, char **argv, Error *error);
