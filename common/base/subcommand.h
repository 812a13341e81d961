/* Programs that hold several commands. */
#pragma once

#include "common/base/error.h"

/* `run` gets the arguments from the verb's name on. */
typedef struct {
    const char *name;
    bool (*run)(int argc, char **argv, Error *error);
} Verb;

/* Runs the verb that argv[1] names, from a list ended by {0}. False if it names none. */
bool verb_run(const Verb *verbs, int argc, char **argv, int *status);
