/* `millrace prepare`, which tokenizes text or sentence pairs into stores. */
#pragma once

#include "common/base/error.h"

/* argv[0] is the command's name. */
bool prepare_command(int argc, char **argv, Error *error);
