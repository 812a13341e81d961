/* The commands for a run that is under way. argv[0] is the command's name. */
#pragma once

#include "common/base/error.h"

bool status_command(int argc, char **argv, Error *error);
bool scale_command(int argc, char **argv, Error *error);
bool stop_command(int argc, char **argv, Error *error);
