/* Names for files that are still being written. A name holds its host and process id, so a file
 * that a killed process left can be told from one in use, with no lock. */
#pragma once

#include "common/base/path.h"

/* A unique hidden name beside `path`. Sweeps that folder first. */
Path temporary_for(const char *path);

/* Removes the temporary files of dead processes, and day-old ones from other machines. */
void temporaries_sweep(const char *folder);
