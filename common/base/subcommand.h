/* Programs that hold several commands. */
#pragma once

#include "common/base/error.h"

/* `run` gets the arguments from the subcommand's name on. */
typedef struct {
    const char *name;
    bool (*run)(int argc, char **argv, Error *error);
} Subcommand;

/* Runs the one that argv[1] names, from a list ended by {0}, and reports its error. False if
 * argv[1] names none. */
bool subcommand_run(const Subcommand *subcommands, int argc, char **argv, int *status);
