/* `millrace keygen`. */
#pragma once

#include "common/base/error.h"

bool keygen_command(int argc, char **argv, Error *error);
