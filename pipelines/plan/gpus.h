/* Which GPUs a run's processes take on this machine. */
#pragma once

#include "pipelines/plan/checks.h"

/* Whether this GPU is one of those that so many ranks take. */
bool trainers_take(const Config *config, int64_t ranks, int gpu);

/* A card in exclusive-process mode takes one process. Where the evaluators would not have theirs
 * to themselves, an eval.device of auto becomes another card or the CPU, and any other fails. */
bool check_gpus(Checks *checks, Error *error);
