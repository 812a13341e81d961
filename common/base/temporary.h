/* Names for files that are still being written. A name says which process it belongs to, so one
 * that a kill has left behind can be told from one that is in use, with no lock. */
#pragma once

#include "common/base/path.h"

/* A hidden name beside `path` that no one else has. Sweeps that folder first. */
Path temporary_for(const char *path);

/* Removes those of processes that are gone, and those from other machines that are a day old. */
void temporaries_sweep(const char *folder);
