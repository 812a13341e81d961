/* Whether the ranks still have the same model. Failing hardware, or kernels that differ, would
 * otherwise go unseen. */
#pragma once

#include "common/models/model.h"

/* Queues a hash of all that every rank holds, and its download into pinned memory. */
void drift_checksum(const Model *model, uint64_t *checksum);

/* Given each rank's, fails unless all are equal, and names one outside the majority. */
bool drift_check(const uint64_t *checksums, int ranks, Error *error);
