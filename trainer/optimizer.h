/* Which update rule each parameter gets. */
#pragma once

#include "common/config/config.h"
#include "common/models/instance.h"

/* Queues the update of every parameter, once the step is decided. `lr` is AdamW's. */
void optimizer_update(const Instance *model, const Config *config, double lr);
