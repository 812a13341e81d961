/* Finds the inputs that are the same file under another name, or identical copies. */
#pragma once

#include "common/data/readers/input_files.h"

/* Gives each input the index of the first that is the same, which may be its own. A folder stands
 * for its LMDB. Only files that agree in size and in some samples are read whole. Pipes and empty
 * files are like no other. The caller frees the result. */
size_t *inputs_find_repeats(const Inputs *inputs, Error *error);
