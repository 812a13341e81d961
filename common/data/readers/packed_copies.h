/* Finds a file of validation data among the training data, where packing hides that they are the
 * same: as a member of an archive, or under another compression. */
#pragma once

#include "common/data/readers/input_files.h"

/* Fails, naming both, if there is one. Pipes must be held. */
bool check_no_packed_copy(const Inputs *train, const Inputs *val, Error *error);
