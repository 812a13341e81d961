#pragma once

#include "common/base/error.h"

/* `millrace prepare`. argv[0] is the command's name. */
bool prepare_command(int argc, char **argv, Error *error);
