/* `millrace init`: a pipeline file to start from. */
#pragma once

#include "common/base/error.h"

bool init_command(int argc, char **argv, Error *error);
