/* For a run that does not fit in memory: what would. */
#pragma once

#include "pipelines/plan/memory_needs.h"

/* Says what the run is short of, and tries other settings for a remedy. Returns false. */
bool refuse_for_memory(const Host *host, const Needs *needs, Error *error);
