/* Checking what a loader sends. Whatever is accepted here indexes the model's tables. */
#pragma once

#include "common/data/formats/masking.h"
#include "common/run/role.h"

/* Copies a `batch` message's arrays. False unless they are a micro-batch that the run planned for.
 */
bool intake_batch(const Role *role, Fields *fields, SampleBuffers *samples);
