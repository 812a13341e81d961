/* The life of each rank after the first. */
#pragma once

#include "common/run/role.h"
#include "trainer/distributed/process_group.h"

/* Takes the first rank's commands until there are no more. */
bool follower_run(const Role *role, ProcessGroup *group, Error *error);
