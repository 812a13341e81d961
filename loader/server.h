/* The loader's side of the batches channel; trainer/batch_prefetcher.h is the other. */
#pragma once

#include "common/run/role.h"

/* Answers each rank's requests for batches, in turn, until asked to stop. */
bool loader_serve(Role *role, Error *error);
