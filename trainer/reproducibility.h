/* What decides a run's exact bits besides its settings. Checkpoints record it as text. */
#pragma once

#include "common/checkpoint/checkpoint.h"
#include "trainer/worker.h"

/* Where only the kernels could change the bits, a resumed run uses those that it began with.
 * Called once the worker is open, before the ranks agree on their kernels. */
void platform_keep_kernels(Worker *worker, const Progress *progress);

/* Puts the present platform in `progress`, and says so if it held another. Called once the ranks
 * are connected. */
void platform_record(const Role *role, const Worker *worker, Progress *progress);
