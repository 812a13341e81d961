/* How many of a run's ranks the launcher will start on this machine, which is the first. */
#pragma once

#include "pipelines/plan/checks.h"

/* The trainers that will compute here. Where that cannot be known, it is 1. */
int64_t ranks_here(const Checks *checks);

/* The same, but all of them where it cannot be known. */
int64_t most_ranks_here(const Checks *checks);
