/* The loader's side of the batches channel; trainer/batch_prefetcher.h is the other. */
#pragma once

#include "common/run/role.h"

/* Answers the trainer's requests for batches until asked to stop. */
bool loader_serve(Role *role, Error *error);
