/* Which files of a list are one and the same, by any name or as identical copies. */
#pragma once

#include "common/data/readers/input_files.h"

/* Gives each input the index of the first that is the same, which may be its own. A folder stands
 * for its LMDB. Only files that agree in size and in some samples are read whole. Pipes and empty
 * files are like no other. The caller frees the result; NULL with an error. */
size_t *inputs_find_repeats(const Inputs *inputs, Error *error);
