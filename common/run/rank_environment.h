/* The variables that every rank needs. Open MPI's launcher passes only OMPI_* to other machines, so
 * they travel under such names. Its -x would not suit other launchers, which pass everything. */
#pragma once

#include "common/base/error.h"

/* Before the launcher starts. */
bool environment_pack(Error *error);

/* In a rank, before it has threads. A variable that the rank has already is left as it is. */
bool environment_unpack(Error *error);
